"""A sandbox database that remembers its answers. Most of a run's statements read tables that have not changed."""

from proxydeck.sandbox.store import Store


class QuickStore(Store):
    def __init__(self, *arguments):
        self._answers = {}
        self._filled = {}
        super().__init__(*arguments)

    def run(self, sql, **options):
        if not sql.startswith("SELECT"):
            self._forget("proxydeck_" if sql.split(maxsplit=3)[1:2] == ["proxydeck_claim"] else "")
        elif "proxydeck_" not in sql:
            if sql not in self._answers:
                self._answers[sql] = super().run(sql, **options)
            return self._answers[sql]
        return super().run(sql, **options)

    def fill(self, name, rows):
        if (rows := list(rows)) != self._filled.get(name):
            super().fill(name, rows)
            self._filled[name] = rows

    def put(self, name, rows):
        self._forget(name)
        super().put(name, rows)

    def delete(self, name, *condition):
        self._forget(name)
        super().delete(name, *condition)

    def _forget(self, words):
        """All that was remembered of the tables with those words in their names."""
        self._answers = {sql: answer for sql, answer in self._answers.items() if words not in sql}
        self._filled = {name: rows for name, rows in self._filled.items() if words not in name}
