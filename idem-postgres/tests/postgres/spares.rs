//! Passes databases from one conformance case to the next. To create one, install the ledger and drop
//! it again costs more than most cases do.

use std::cell::Cell;
use std::sync::{Arc, Mutex};

use idem_conformance::Result;
use idem_postgres::tokio_postgres::Client;
use idem_test_servers::TestDatabase;

// `start_over` undoes all that a case can do through the fixture: it opens sessions, writes rows and
// replaces `idem_now`. Autovacuum is off, or its statistics would let one case change the plans of the next.
const START_OVER: &str = "
    DO $$ DECLARE name regclass; BEGIN
        FOR name IN SELECT oid FROM pg_class WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace LOOP
            EXECUTE format('ALTER TABLE %s SET (autovacuum_enabled = off)', name);
        END LOOP;
        EXECUTE format('CREATE PROCEDURE start_clock() LANGUAGE sql AS %L', pg_get_functiondef('idem_now'::regproc));
    END $$;
    CREATE PROCEDURE start_over() LANGUAGE plpgsql AS $$ DECLARE used text; BEGIN
        LOOP
            PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid();
            EXIT WHEN NOT FOUND;
            PERFORM pg_sleep(0.002), pg_stat_clear_snapshot();
        END LOOP;
        used := string_agg(relname, ', ') FROM pg_class
            WHERE CASE WHEN relkind = 'r' AND relnamespace = 'public'::regnamespace THEN pg_relation_size(oid) > 0 END;
        IF used IS NOT NULL THEN EXECUTE format('TRUNCATE %s CASCADE', used); END IF;
        CALL start_clock();
    END $$;
";

pub struct Database {
    pub place: TestDatabase,
    /// The one session that lasts from case to case. No store uses it.
    pub raw: Arc<Client>,
    level: String,
}

/// A database is spare while this has the only reference to it.
static ALL: Mutex<Vec<Arc<Database>>> = Mutex::new(Vec::new());

thread_local! {
    /// A task may outlive the case's fixture, and still use the database. The suite gives each case a
    /// thread that ends only after its runtime has, so this keeps the database until no task is left.
    static IN_USE: Cell<Option<Arc<Database>>> = const { Cell::new(None) };
}

/// A database as `install` leaves it for this isolation level. No other case gets it until this thread has ended.
pub async fn borrow(
    level: &str,
    install: impl AsyncFnOnce(&TestDatabase, &Client, &str) -> Result,
) -> Result<Arc<Database>> {
    let is_spare = |it: &&Arc<Database>| it.level == level && Arc::strong_count(it) == 1;
    let spare = ALL.lock().unwrap().iter().find(is_spare).cloned();
    let database = if let Some(database) = spare {
        database.raw.batch_execute("CALL start_over()").await?;
        database
    } else {
        let place = TestDatabase::new().await;
        let database =
            Arc::new(Database { raw: place.connect().await.into(), place, level: level.into() });
        install(&database.place, &database.raw, level).await?;
        // A static is never dropped, so on any other server the database would stay for good.
        if !database.place.ends_with_the_process() {
            return Ok(database);
        }
        database.raw.batch_execute(START_OVER).await?;
        ALL.lock().unwrap().push(database.clone());
        database
    };
    IN_USE.set(Some(database.clone()));
    Ok(database)
}
