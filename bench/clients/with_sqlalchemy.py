"""SQLAlchemy's default pool, with a transaction for each request."""

from importlib.metadata import version

import sqlalchemy
from workers import HOST, INSERT, PASSWORD, PORT, USER, serve

engine = sqlalchemy.create_engine(sqlalchemy.URL.create("mysql+pymysql", USER, PASSWORD, HOST, PORT, "app"))


def request() -> None:
    with engine.begin() as connection:
        connection.execute(sqlalchemy.text(INSERT))


serve(f"SQLAlchemy {version('SQLAlchemy')}, PyMySQL {version('PyMySQL')}", request)
