"""What every other package uses: errors, arrays, files, randomness, processes and plug-ins."""
