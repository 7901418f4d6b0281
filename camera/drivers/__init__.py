"""Camera drivers. Each one implements `fleeting.camera.interface.Camera`."""
