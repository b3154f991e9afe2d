"""What every service needs to run: settings, logs, metrics and SQLite."""
