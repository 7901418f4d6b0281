"""Everything that fleeting keeps on disk, apart from video: results, reviews, settings, models and corpora."""
