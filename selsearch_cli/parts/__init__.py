"""The unsupervised part model of Loeff et al."""
