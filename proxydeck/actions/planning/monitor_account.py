"""The variables that hold the monitor's login."""

USER = "mysql-monitor_username"
PASSWORD = "mysql-monitor_password"
