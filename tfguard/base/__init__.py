"""What every layer needs: faults, paths, translation and quoting."""
