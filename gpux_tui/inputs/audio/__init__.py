"""From a recording to waveforms and features."""
