
-- From format 2 to format 3. No table is rewritten or read.

-- Each call of an earlier version names one of these columns or this index, so a process that still
-- runs it fails from here on. The pragma keeps a broken view of the application's from failing the renames.
PRAGMA writable_schema = ON;
ALTER TABLE idem_requests RENAME due_set_at TO scheduled_at;
ALTER TABLE idem_follow_ups RENAME due_set_at TO scheduled_at;
ALTER TABLE idem_follow_ups RENAME settled_at TO settled_since;
PRAGMA writable_schema = OFF;
DROP INDEX idem_jobs_unfinished;

UPDATE idem_schema SET version = 3;
