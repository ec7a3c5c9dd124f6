"""ROC analysis, calibration and threshold sweeps."""
