"""Every kind of job on another server outlasts a minute without it."""

import time

from halfway import HERE, SETTINGS, THERE, Halfway


def test_a_minute_of_outage_fails_no_job(private_server):
    far = private_server(preload=False, tcp=True)
    work = Halfway(private_server(SETTINGS).database(), far)
    far.cluster.stop("immediate")
    back_at = time.monotonic() + 60
    work.release()

    work.assert_finished(work.db, set(HERE) - {"inward"})
    time.sleep(max(0, back_at - time.monotonic()))
    for name in THERE:
        job = work.db.job(work.jobs[name])
        assert (job.state, job.failed) == ("running", 0), name

    work.there.restart()
    work.assert_finished(work.db)
