"""A password among a scheduler job's arguments stays on the proxy and in a full export, and gets nowhere else."""

import gzip

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.verbs.export.apply import ApplyFile
from proxydeck.actions.verbs.export.export import export_to
from proxydeck.actions.verbs.undo import Undo
from proxydeck.model.tables import secrets
from proxydeck.observe.observer import Observer
from tests.recording.helpers import film, write

SECRET = "rowan8264"
ARGUMENTS = (f"--password=@{SECRET}", f"u:{SECRET}@tcp(h:3306)/", f"--debug --api-key={SECRET}", "--auth", SECRET)
JOBS = "SELECT * FROM scheduler"


async def test_a_job_is_copied_and_edited_without_showing_its_arguments(desk_at, tmp_path, monkeypatch):
    source, target = desk_at(), desk_at()
    source.sim.sql(f"INSERT INTO scheduler VALUES (1, 1, 5000, '/opt/job', {str(ARGUMENTS)[1:-1]}, '')")
    source.sim.sql("LOAD SCHEDULER TO RUNTIME")
    full, public = tmp_path / "full.toml", tmp_path / "public.toml"
    for path in (full, public):
        await export_to(path, Observer(source.sim, source.clock), source.journal, with_secrets=path is full)

    plan = await target.plan(ApplyFile.read(full))
    outcome = await target.do(ApplyFile.read(full))
    assert target.sim.sql(JOBS) == source.sim.sql(JOBS)
    assert (await target.do(ApplyFile.read(public))).status is Status.UNCHANGED

    public.write_text(public.read_text().replace("interval_ms = 5000", "interval_ms = 7000"))
    await target.do(ApplyFile.read(public))
    assert target.sim.sql("SELECT interval_ms, arg5 FROM runtime_scheduler") == [("7000", SECRET)]
    # Another run of proxydeck makes other tokens.
    monkeypatch.setattr(secrets, "_KEY", b"another")
    await target.do(Undo())
    assert target.sim.sql(JOBS) == source.sim.sql(JOBS)

    recording = write(tmp_path / "now.rec", await film(target.sim, 1))
    stored = [public.read_text(), gzip.decompress(recording.path.read_bytes())]
    stored += [path.read_text() for path in target.journal.folder.iterdir()]
    told = repr([stored, plan.notes, plan.changes, plan.statements, outcome, target.said])
    told += repr(target.sim.sql("SELECT body FROM disk.proxydeck_history"))
    assert "/opt/job" in told and SECRET not in told and SECRET.encode().hex() not in told.lower()
