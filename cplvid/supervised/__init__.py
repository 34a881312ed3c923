"""The experiments of Henning, Cervera et al.: 1-D regression, 2-D classification and SplitCIFAR-10."""
