"""Every check and timing of the CUDA backend, on frames made in memory: python -m benchmarks.gpu [PART...]"""

import argparse
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import fleeting
from benchmarks import composed, floors, gpu_checks
from benchmarks.harness import (
    FPS,
    LBP_CLIP_SHAPE,
    best_time_s,
    describe_difference,
    measure_pipeline_fps,
    print_row,
    render_face_frames,
    run_pipeline,
)
from fleeting.app.engine import Engine
from fleeting.app.live.processor import LiveProcessor, warm_up
from fleeting.camera.interface import CameraSettings
from fleeting.camera.ring_buffer import RingBuffer
from fleeting.camera.timestamps import FrameMetadata
from fleeting.kernels.params import BackendError

PARTS = "checks", "kernels", "torch", "pipeline", "live", "sanitizers"
MINUTE = 60 * FPS  # frames


def time_kernels(engine, frames):
    """Time each kernel beside its floor, and beside the same work composed from CuPy's own calls."""
    floor = floors.Floors(engine.backend)
    cupy = engine.backend.xp
    cube = cupy.asarray(frames)
    _time_hog3d(floor, cupy, cube)
    _time_lbp_top(floor, cupy, cube)
    pixels = frames[0].size
    floor.report(
        "tim, 60 frames of 640x480 to 10",
        lambda: fleeting.tim(cube[:60]),
        items=1,
        unit="clips",
        nbytes=140 * pixels,
        operations=600 * pixels,
    )
    face = next(engine.landmarker.search(frames[0]))[0]
    floor.report_pipeline_stages(cube[:120], face, FPS)


def _time_hog3d(floor, cupy, cube):
    from cupyx.scipy import ndimage

    pixels = cube[0].size
    our_rate = floor.report(
        "hog3d, 640x480",
        lambda: fleeting.hog3d(cube),
        items=len(cube),
        nbytes=pixels,
        operations=pixels * (floors.SMOOTHING + floors.BINNING),
    )
    their_rate = 200 / floor.seconds(lambda: composed.ndimage_hog3d(cube[:200], cupy, ndimage), 2)
    print_row("  cupyx.scipy.ndimage", f"{their_rate:,.0f} frames/s", f"ours is {our_rate / their_rate:.0f}x")


def _time_lbp_top(floor, cupy, cube):
    length, height, width = LBP_CLIP_SHAPE
    clips = cupy.stack([cube[k : k + length, 150 : 150 + height, 250 : 250 + width] for k in range(1000)])

    def array_calls():
        return cupy.concatenate([composed.array_lbp_top(part, cupy) for part in cupy.split(clips, 4)])

    our_rate = floor.report(
        "lbp_top, 1,000 of 144x176x30",
        lambda: fleeting.lbp_top(clips),
        items=len(clips),
        unit="clips",
        nbytes=clips[0].size,
        operations=np.prod(np.subtract(LBP_CLIP_SHAPE, 6)) * floors.LBP_CODING,
    )
    their_rate = len(clips) / floor.seconds(array_calls, 2)
    difference = describe_difference(array_calls(), fleeting.lbp_top(clips))
    print_row("  CuPy array calls", f"{their_rate:,.0f} clips/s", f"ours is {our_rate / their_rate:.1f}x; {difference}")


def time_against_torch(engine, frames):
    """Time `hog3d` beside two versions of it that `torch.compile` has fused."""
    try:
        import torch
    except ImportError:
        print_row("torch.compile", "not measured", "PyTorch is not installed")
        return
    cube = engine.backend.xp.asarray(frames)
    padded = torch.as_tensor(cube, device="cuda")[np.arange(-4, len(cube) + 4).clip(0, len(cube) - 1)]

    def ours():
        histograms = fleeting.hog3d(cube)
        engine.backend.xp.cuda.Device().synchronize()
        return histograms

    def in_slabs(describe):
        return torch.cat([describe(padded[start : start + 208]) for start in range(0, len(cube), 200)]).cpu()

    our_rate = len(cube) / best_time_s(ours, 5)
    print_row("hog3d, 2,000 frames of 640x480", f"{our_rate:,.0f} frames/s")
    for name, by_scatter in ("scatter_add", True), ("masked sums", False):
        theirs = partial(in_slabs, torch.compile(composed.torch_hog3d(torch, by_scatter), dynamic=False))
        their_rate = len(cube) / best_time_s(theirs)
        difference = describe_difference(theirs().numpy()[1:-1], ours().get()[1:-1])
        comparison = f"ours is {our_rate / their_rate:.1f}x; {difference}"
        print_row(f"  torch.compile, by {name}", f"{their_rate:,.0f} frames/s", comparison)


def time_pipeline(engine, frames):
    """Time whole analyses of frames in memory, beside the time that only uploading them takes."""
    backend = engine.backend
    pinned = _copy_to_pinned(backend, frames)
    on_device = backend.xp.empty(frames.shape, frames.dtype)

    def upload():
        backend.copy(on_device, pinned)
        backend.xp.cuda.Device().synchronize()

    upload_fps = len(frames) / best_time_s(upload)
    print_row("the upload alone, pinned", f"{upload_fps:,.0f} frames/s")
    for name, source, count, repeats in (
        ("1 s, pinned", pinned, FPS, 3),
        ("1 min, pinned", pinned, MINUTE, 3),
        ("10 min, pinned", pinned, 10 * MINUTE, 1),
        ("1 min, pageable", frames, MINUTE, 3),
    ):
        fps = measure_pipeline_fps(engine, source, count, repeats)
        print_row(f"640x480, {name}", f"{fps:,.0f} frames/s", f"{fps / upload_fps:.2f} of the upload alone")
    print_row(
        "640x480, 1 min, on this host's CPU", f"{measure_pipeline_fps(Engine('cpu'), frames, MINUTE, 1):,.0f} frames/s"
    )

    def analyze_a_minute(own_engine):
        for _ in run_pipeline(own_engine, pinned, MINUTE):
            pass

    engines = [Engine("cuda") for _ in range(4)]
    with ThreadPoolExecutor(len(engines)) as pool:
        seconds = best_time_s(lambda: list(pool.map(analyze_a_minute, engines)), 1)
    print_row("four videos in threads, pinned", f"{len(engines) * MINUTE / seconds:,.0f} frames/s")

    for size, eye_px in ((320, 240), 60), ((2040, 1088), 300):
        resized = _copy_to_pinned(backend, render_face_frames(size, eye_px, 0.6))
        print_row(
            f"{size[0]}x{size[1]}, 1 min, pinned", f"{measure_pipeline_fps(engine, resized, MINUTE, 1):,.0f} frames/s"
        )


def _copy_to_pinned(backend, frames):
    pinned = backend.host_array(frames.shape, "uint8")
    pinned[:] = frames
    return pinned


def time_live(engine, frames, seconds):
    """Measure the latency of a live session's own ring buffer and analysis thread, fed at 200 fps."""
    _, height, width = frames.shape
    camera = CameraSettings(FPS, (0, 0, width, height), "Mono8")
    ring = RingBuffer(np.empty((FPS, *camera.shape), np.uint8))
    warm_up(engine, camera)
    processor = LiveProcessor(engine, ring, camera, 0, lambda _: None, lambda _: None)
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
    median, p99, worst = processor.latencies.to_dict().values()
    detail = f"median {median} ms, at most {worst} ms; {processor.skipped} of {processor.frames:,} frames skipped"
    print_row("from a frame's arrival to its result", f"p99 {p99} ms", detail)


def report_checks(checks):
    """Print each check, and return the names of those that failed."""
    failed = []
    for name, passed, detail in checks:
        if passed is None:
            print_row(name, "not run", detail)
        elif passed:
            print_row(name, "ok", detail)
        else:
            print_row(name, "FAILED", detail)
            failed.append(name)
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all, if none is named")
    parser.add_argument("--live-seconds", type=int, default=60)
    options = parser.parse_args()
    for part in options.parts:
        if part not in PARTS:
            parser.error(f"there is no part called {part}")
    try:
        engine = Engine("cuda")
    except BackendError as error:
        raise SystemExit(str(error)) from error
    versions = ", ".join(f"{name} {version}" for name, version in engine.backend.versions().items())
    print(f"{engine.backend.device_name}, {versions}. The face's motion is simulated.")
    frames = render_face_frames((640, 480), 112, 10)
    failed = []
    for part in options.parts or PARTS:
        print(part, flush=True)
        match part:
            case "checks":
                failed += report_checks(gpu_checks.check_kernels(engine.backend))
                failed += report_checks(gpu_checks.check_pipeline(frames[:1000]))
            case "kernels":
                time_kernels(engine, frames)
            case "torch":
                time_against_torch(engine, frames)
            case "pipeline":
                time_pipeline(engine, frames)
            case "live":
                time_live(engine, frames, options.live_seconds)
            case "sanitizers":
                failed += report_checks(gpu_checks.run_sanitizers())
    if failed:
        raise SystemExit(f"Failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
