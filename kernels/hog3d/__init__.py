"""The 3D gradient histograms of Polikovsky et al. 2013."""
