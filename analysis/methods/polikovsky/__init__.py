"""The method of Polikovsky et al. 2013: clustered 3D gradient histograms, and voting."""
