
-- From format 2 to format 3. No table is rewritten. The requests and the follow-ups are read, to index them.

-- Waits for the requests under way.
LOCK TABLE idem_requests, idem_follow_ups;

-- Each call of an earlier version names one of these columns, or a function that format 3 lacks, so
-- a process that still runs it fails from here on.
--
-- These are in DO blocks for Citus. For a rename or a new index it sends the workers the whole
-- message that the statement came in, and inside a block each statement counts as a message of its
-- own.
DO $$
BEGIN
    ALTER TABLE idem_requests RENAME due_set_at TO scheduled_at;
    ALTER TABLE idem_follow_ups RENAME due_set_at TO scheduled_at;
    ALTER TABLE idem_follow_ups RENAME settled_at TO settled_since;
    ALTER TABLE idem_requests ADD version bigint;
    ALTER TABLE idem_follow_ups ADD sent bigint, ADD leased bigint, ADD retried_by bytea;
END $$;

DO $$
BEGIN
    DROP INDEX idem_follow_ups_due;
    DROP INDEX idem_follow_ups_due_set;
    CREATE INDEX idem_follow_ups_ripe ON idem_follow_ups (topic, least(attempts, 1), account, due_from) WHERE due_from <= scheduled_at;
    CREATE INDEX idem_follow_ups_waiting ON idem_follow_ups (topic, due_from) WHERE due_from > scheduled_at;
    CREATE INDEX idem_follow_ups_waiting_since ON idem_follow_ups (scheduled_at) WHERE due_from > scheduled_at OR scheduled_at = 'infinity';
    CREATE INDEX idem_follow_ups_settled_ids ON idem_follow_ups (id) WHERE settled_since IS NOT NULL;
    CREATE INDEX idem_requests_by_time ON idem_requests (account, created_at, user_id, operation, key);
END $$;

-- What operators have done. It outlives the requests that it names.
CREATE TABLE idem_actions (
    at             timestamptz NOT NULL,
    count          bigint,         -- null until a bulk action has finished
    id             text COLLATE "C" PRIMARY KEY,
    target_account text COLLATE "C",
    content        bytea NOT NULL  -- JSON, in UTF-8
);

CREATE INDEX idem_actions_by_time ON idem_actions (at, id);

-- The new table gets the owner and the grants of idem_requests, and none that a host gives by default.
DO $$
DECLARE
    model constant pg_class := (SELECT c FROM pg_class c WHERE oid = 'idem_requests'::regclass);
    given record;
BEGIN
    EXECUTE format('ALTER TABLE idem_actions OWNER TO %s', model.relowner::regrole);
    FOR given IN SELECT oid FROM pg_roles WHERE rolname IN ('anon', 'authenticated') AND oid <> model.relowner LOOP
        EXECUTE format('REVOKE ALL ON idem_actions FROM %s CASCADE', given.oid::regrole);
    END LOOP;
    FOR given IN SELECT * FROM aclexplode(model.relacl) LOOP
        EXECUTE format('GRANT %s ON idem_actions TO %s', given.privilege_type,
                       CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END);
    END LOOP;
END $$;

-- The functions of the earlier formats all go, so the present ones may have any name and signature.
-- Only idem_schema_version stays, which has the grants, and those for times, which a view may call.
DO $$
DECLARE
    earlier regprocedure;
BEGIN
    FOR earlier IN
        SELECT oid FROM pg_proc WHERE oid = ANY (current_setting('idem.functions')::oid[]) AND proname = ANY ('{
            idem_account, idem_advance_line, idem_await_turn, idem_awaits_standby, idem_barrier,
            idem_before_commit, idem_begin_batch, idem_change, idem_claim_batch, idem_claim_each,
            idem_claim_joined, idem_claim_request, idem_clean, idem_current_horizon, idem_distribute,
            idem_distribute_functions, idem_first_position, idem_guard_transaction, idem_has_standby,
            idem_has_transaction_timeout, idem_hold_worker, idem_is_canonical, idem_is_distributed,
            idem_is_fenced, idem_lease, idem_limit_transaction, idem_lock_id, idem_lock_request,
            idem_lock_seed, idem_log_for_standby, idem_make_durable, idem_not_claimed, idem_obey_freeze,
            idem_obstacle, idem_on_linux, idem_pass_settings, idem_plain_tables, idem_read_request,
            idem_receipt, idem_receipt_batch, idem_receipt_each, idem_receipt_joined, idem_receipt_plain,
            idem_record, idem_refuse_commit, idem_refuse_plain_writes, idem_refuse_receipt,
            idem_require_standby, idem_returns_xmin, idem_revision, idem_settle, idem_standby_of, idem_stored,
            idem_swap_lock_timeout, idem_take_places, idem_take_turn, idem_text, idem_tighten,
            idem_worker_standbys, idem_write_results, idem_writer
        }')
    LOOP
        EXECUTE format('DROP FUNCTION %s', earlier);
    END LOOP;
END $$;
