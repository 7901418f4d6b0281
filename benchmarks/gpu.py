"""Every check and timing of the CUDA backend, on frames made in memory: python -m benchmarks.gpu [PART...]"""

import argparse
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import fleeting
from benchmarks import composed, floors, gpu_checks
from benchmarks.harness import CLIP, FPS, apart, best_s, face_frames, pipeline_fps, row, updates
from fleeting.app.engine import Engine
from fleeting.app.live.processor import LiveProcessor, warm_up
from fleeting.camera.interface import CameraSettings
from fleeting.camera.ring_buffer import RingBuffer
from fleeting.camera.timestamps import FrameMetadata
from fleeting.kernels.params import BackendError

PARTS = "checks", "kernels", "torch", "pipeline", "live", "sanitizers"


def kernels(engine, frames):
    from cupyx.scipy import ndimage

    cupy = engine.backend.xp
    floor = floors.Floors(engine.backend)
    cube = cupy.asarray(frames)
    pixels = frames[0].size
    operations = pixels * (floors.SMOOTHING + floors.BINNING)
    rate = floor.report("hog3d, 640x480", lambda: fleeting.hog3d(cube), len(cube), "frames", pixels, operations)
    theirs = 200 / floor.seconds(lambda: composed.ndimage_hog3d(cube[:200], cupy, ndimage), 2)
    row("  cupyx.scipy.ndimage", f"{theirs:,.0f} frames/s", f"ours is {rate / theirs:.0f}x")
    clips = cupy.stack([cube[k : k + CLIP[0], 150 : 150 + CLIP[1], 250 : 250 + CLIP[2]] for k in range(1000)])
    size = clips[0].size
    operations = np.prod(np.subtract(CLIP, 6)) * floors.PATTERNS
    rate = floor.report(
        "lbp_top, 1,000 of 144x176x30", lambda: fleeting.lbp_top(clips), 1000, "clips", size, operations
    )

    def array_calls():
        return cupy.concatenate([composed.array_lbp_top(part, cupy) for part in cupy.split(clips, 4)])

    theirs = 1000 / floor.seconds(array_calls, 2)
    error = apart(array_calls(), fleeting.lbp_top(clips))
    row("  CuPy array calls", f"{theirs:,.0f} clips/s", f"ours is {rate / theirs:.1f}x; {error}")
    floor.report(
        "tim, 60 frames of 640x480 to 10", lambda: fleeting.tim(cube[:60]), 1, "clips", 140 * pixels, 600 * pixels
    )
    floor.stages(cube[:120], next(engine.landmarker.search(frames[0]))[0], FPS)


def against_torch(engine, frames):
    try:
        import torch
    except ImportError:
        row("torch.compile", "not measured", "PyTorch is not installed")
        return
    cube = engine.backend.xp.asarray(frames)
    finish = engine.backend.xp.cuda.Device().synchronize
    rate = len(cube) / best_s(lambda: (fleeting.hog3d(cube), finish()), 5)
    ours = fleeting.hog3d(cube).get()
    row("hog3d, 2,000 frames of 640x480", f"{rate:,.0f} frames/s")
    padded = torch.as_tensor(cube, device="cuda")[np.arange(-4, len(cube) + 4).clip(0, len(cube) - 1)]
    for name, by_scatter in ("scatter_add", True), ("masked sums", False):
        compiled = torch.compile(composed.torch_hog3d(torch, by_scatter), dynamic=False)

        def work(compiled=compiled):
            return torch.cat([compiled(padded[start : start + 208]) for start in range(0, len(cube), 200)]).cpu()

        theirs = len(cube) / best_s(work)
        error = apart(work().numpy()[1:-1], ours[1:-1])
        row(f"  torch.compile, by {name}", f"{theirs:,.0f} frames/s", f"ours is {rate / theirs:.1f}x; {error}")


def pipeline(engine, frames):
    backend = engine.backend
    minute = 60 * FPS
    pinned = backend.host_array(frames.shape, "uint8")
    room = backend.xp.empty_like(backend.xp.asarray(frames))
    pinned[:] = frames
    upload = len(frames) / best_s(lambda: (backend.copy(room, pinned), backend.xp.cuda.Device().synchronize()))
    row("the upload alone, pinned", f"{upload:,.0f} frames/s")
    for name, source, count in (
        ("1 s, pinned", pinned, FPS),
        ("1 min, pinned", pinned, minute),
        ("10 min, pinned", pinned, 10 * minute),
        ("1 min, pageable", frames, minute),
    ):
        rate = pipeline_fps(engine, source, count, 1 if count > minute else 3)
        row(f"640x480, {name}", f"{rate:,.0f} frames/s", f"{rate / upload:.2f} of the upload alone")
    row("640x480, 1 min, on this host's CPU", f"{pipeline_fps(Engine('cpu'), frames, minute, 1):,.0f} frames/s")
    several = [Engine("cuda") for _ in range(4)]
    with ThreadPoolExecutor(len(several)) as pool:
        seconds = best_s(lambda: list(pool.map(lambda own: sum(1 for _ in updates(own, pinned, minute)), several)), 1)
    row("four videos in threads, pinned", f"{len(several) * minute / seconds:,.0f} frames/s")
    for size, eye_px in ((320, 240), 60), ((2040, 1088), 300):
        rendered = face_frames(size, eye_px, 0.6)
        (pinned := backend.host_array(rendered.shape, "uint8"))[:] = rendered
        row(f"{size[0]}x{size[1]}, 1 min, pinned", f"{pipeline_fps(engine, pinned, minute, 1):,.0f} frames/s")


def live(engine, frames, seconds):
    """A session's own analyst and ring, fed at 200 fps."""
    setup = CameraSettings(FPS, (0, 0, *frames.shape[:0:-1]), "Mono8")
    ring = RingBuffer(np.empty((FPS, *setup.shape), np.uint8))
    warm_up(engine, setup)
    processor = LiveProcessor(engine, ring, setup, 0, lambda _: None, lambda _: None)
    threads = [threading.Thread(target=work) for work in (processor.run, ring.drain)]
    for thread in threads:
        thread.start()
    start = time.perf_counter()
    for k in range(seconds * FPS):
        time.sleep(max(0, start + k / FPS - time.perf_counter()))
        now = time.perf_counter()
        ring.publish(frames[k % len(frames)], FrameMetadata(k / FPS, k, np.nan, now, now, -1, 0, False, {}))
    ring.close()
    for thread in threads:
        thread.join()
    median, p99, most = processor.latencies.figures().values()
    beside = f"median {median} ms, at most {most} ms; {processor.skipped} of {processor.frames:,} frames skipped"
    row("from a frame's arrival to its result", f"p99 {p99} ms", beside)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all, if none is named")
    parser.add_argument("--live-seconds", type=int, default=60)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part called {unknown.pop()}")
    try:
        engine = Engine("cuda")
    except BackendError as error:
        raise SystemExit(str(error)) from error
    print(f"{engine.backend.device_name}, CuPy {engine.backend.xp.__version__}. The face's motion is simulated.")
    frames = face_frames((640, 480), 112, 10)
    failed = []
    work = {
        "checks": lambda: (*gpu_checks.check_kernels(engine.backend), *gpu_checks.check_pipeline(frames[:1000])),
        "kernels": lambda: kernels(engine, frames),
        "torch": lambda: against_torch(engine, frames),
        "pipeline": lambda: pipeline(engine, frames),
        "live": lambda: live(engine, frames, options.live_seconds),
        "sanitizers": gpu_checks.run_sanitizers,
    }
    for part in options.parts or PARTS:
        print(part, flush=True)
        for name, held, detail in work[part]() or ():
            row(name, "not run" if held is None else "ok" if held else "FAILED", detail)
            failed += [name] * (held is not None and not held)
    if failed:
        raise SystemExit(f"Failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
