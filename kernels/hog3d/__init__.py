"""The 32-bin histograms of 3D gradients of Polikovsky et al. 2013. Start with `descriptor`."""
