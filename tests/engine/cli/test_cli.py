import json
import signal
import subprocess
import sys
import time
from importlib.metadata import version

import pytest

from joinfit.engine import progress

pytestmark = pytest.mark.usefixtures("toy_model_types")

JOB = """-- A comment; with a semicolon
CREATE TEMP TABLE t AS SELECT length($$a;
b$$) AS y, 'Zürich;' AS city;
/* The model */
CREATE OR REPLACE MODEL m OPTIONS (model_type = 'mean', note = 'x;y') AS
SELECT y FROM t WHERE city LIKE '%rich;';
"""
MODEL = "CREATE MODEL m OPTIONS (model_type = 'mean') AS"
FORMS = [
    JOB,
    JOB.replace("\n", "\r\n"),
    JOB.replace("\n", "\r"),
    "\ufeff" + JOB,
    JOB.lower(),
    JOB.upper(),
    JOB.rstrip(";\n"),
    JOB + "\n;\n-- the end",
]


@pytest.mark.parametrize("content", FORMS)
def test_a_job_file_runs_as_the_clean_one_does(cli, job_file, db, content):
    status, output, errors = cli("run", job_file(content))
    assert (status, output) == (0, "SELECT 1\nCREATE MODEL m: mean, version 1\n  rows: 1\n")
    assert errors == "read ...\nstoring the model ...\n"
    assert db.model("m").mean == 4


def test_rows_are_shown_as_the_server_prints_them(cli, job_file):
    _, output, _ = cli("run", job_file("SELECT 'infinity'::date AS day, NULL AS x, true AS b"))
    assert output == "day       x  b\n--------  -  -\ninfinity     t\n"


def test_a_narrow_locale_does_not_stop_a_job(cli, job_file):
    sys.stdout.reconfigure(encoding="ascii")
    assert cli("run", job_file("SELECT 'Zürich' AS city"))[1].endswith("Z\\xfcrich\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"\n{MODEL} SELECT y FROM nowhere", 'job.sql:2: relation "nowhere" does not exist'),
        ("SELECT 1;\nSELECT\n1 +;", "job.sql:3: syntax error"),
        ("CREATE MODEL m OPTIONS (model_type='mean', sed=1) AS TABLE t", "did you mean 'seed'?"),
        ("DROP MODEL m", "job.sql:1: there is no model 'm'"),
        ("BEGIN; CREATE TABLE t ()", "ends inside a transaction, which was rolled back"),
        ("-- nothing\n", "has no statements"),
        (JOB.encode("utf-16"), "save it as UTF-8"),
        (JOB.encode("utf-16-le"), "UTF-8"),
        (JOB.encode("latin-1"), "is not UTF-8 (line 3)"),
    ],
)
def test_a_fault_gives_one_message(cli, job_file, content, message):
    status, _, errors = cli("run", job_file(content))
    assert status == 1
    assert errors.count("joinfit: ") == 1
    assert message in errors


def test_no_message_holds_a_password(cli, job_file, tmp_path):
    job, url = job_file("SELECT 1"), f"postgresql://me:hunter2@/db?host={tmp_path}"
    for arguments, message in [
        (["run", job, "--dsn", url], "joinfit: cannot connect to PostgreSQL"),
        (["models", "--dsn", "password=my hunter2"], "joinfit: the connection string is malformed"),
        (["run", job, url], "goes after the command and --dsn"),
        (["run", url], "goes after --dsn"),
        (["--dsn", url, "models"], "goes after the command and --dsn"),
        (["models", "--dsn", "user=me", "password=hunter2"], "in quotes"),
        (["run", tmp_path / "absent.sql", "--dsn", url], "No such file"),
    ]:
        status, output, errors = cli(*arguments)
        assert status != 0
        assert message in errors
        assert "hunter2" not in output + errors


def test_explain_changes_nothing(cli, job_file, db):
    db.execute(f"""CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 1 AS y; CREATE SEQUENCE s.n;
        {MODEL} TABLE s.t""")
    job = job_file("""SET search_path = s;
        DELETE FROM t; COMMIT; SELECT nextval('n'); DROP MODEL m; CREATE TABLE made ();
        CREATE TEMP TABLE a AS WITH gone AS (DELETE FROM t RETURNING y) TABLE gone;
        create local temporary table b (y) as select nextval('n') with data;
        CREATE TEMP TABLE c (y int GENERATED ALWAYS AS IDENTITY);
        CREATE OR REPLACE TEMP VIEW v AS TABLE a UNION TABLE b UNION TABLE c;
        CREATE OR REPLACE MODEL m OPTIONS (model_type = 'mean') AS TABLE v""")
    status, output, errors = cli("explain", job)
    assert (status, output) == (0, "model m\nthe mean of TABLE v\n\n")
    assert "line 2: not run" in errors
    state = "SELECT y, is_called, to_regclass('s.made'), version FROM s.t, s.n, joinfit.models"
    assert db.execute(state) == [(1, False, None, 1)]


def test_explain_says_when_a_skipped_statement_may_be_the_cause(cli, job_file):
    status, _, errors = cli("explain", job_file(f"CREATE TABLE t (y int); {MODEL} TABLE t"))
    assert status == 1
    assert "explain did not run" in errors


def test_migrate_and_models(cli, db):
    assert cli("models")[:2] == (0, "no models are stored\n")
    assert "is now at revision" in cli("migrate")[1]
    assert "was already at revision" in cli("migrate", "--grant", "PUBLIC")[1]
    db.execute(f"{MODEL} SELECT 1 AS y")
    assert cli("models")[1].splitlines()[2].split()[:4] == ["m", "postgres", "1", "mean"]
    [entry] = json.loads(cli("models", "--json")[1])
    assert (entry["name"], entry["version"]) == ("m", 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_servers_query(dsn, pg, number):
    program = "import sys; from joinfit.engine.cli.main import main; sys.exit(main())"
    sleeping = (
        "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, "run", "-", "--dsn", dsn],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(b"SELECT pg_sleep(60)")
        process.stdin.close()
        while not pg.execute(sleeping).rowcount and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 128 + number
    assert not pg.execute(sleeping).rowcount


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_a_bar_only_on_a_terminal(capsys, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    shown = progress.shown_progress()
    shown.stage("training", 4)
    shown.advance(1)
    shown.notice("x is constant")
    shown.close()
    errors = capsys.readouterr().err
    if terminal:
        assert "\rtraining:  25%|" in errors
        assert "notice: x is constant\n" in errors
    else:
        assert errors == "training ...\ntraining ... 25%\nnotice: x is constant\n"


def test_the_version_is_printed():
    command = [
        sys.executable,
        "-c",
        "from joinfit.engine.cli.main import main; main(['--version'])",
    ]
    assert subprocess.check_output(command, text=True) == f"joinfit {version('joinfit')}\n"
