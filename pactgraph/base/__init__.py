"""What every layer uses: records, files, text, effects and diffs."""
