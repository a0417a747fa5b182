"""Django with persistent connections, in its default autocommit. It runs on PyMySQL, which needs no compiler."""

from importlib.metadata import version

import django
import pymysql
from django.conf import settings
from django.core.signals import request_finished, request_started
from django.db import connection
from workers import HOST, INSERT, PASSWORD, PORT, USER, serve


def request() -> None:
    # Django checks and closes its connections on these two signals.
    request_started.send(None)
    try:
        with connection.cursor() as cursor:
            cursor.execute(INSERT)
    finally:
        request_finished.send(None)


pymysql.install_as_MySQLdb()
database = {"HOST": HOST, "PORT": PORT, "NAME": "app", "USER": USER, "PASSWORD": PASSWORD, "CONN_MAX_AGE": None}
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.mysql", **database}})
django.setup()
serve(f"Django {version('Django')}, PyMySQL {version('PyMySQL')}", request)
