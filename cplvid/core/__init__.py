"""What every other package stands on: errors, files, locks, the console, processes, the device and noise."""
