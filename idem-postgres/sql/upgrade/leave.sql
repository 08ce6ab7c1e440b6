
DO $$
BEGIN
    IF idem_is_distributed() THEN
        PERFORM idem_distribute_functions();
    END IF;
    PERFORM set_config('search_path', current_setting('idem.search_path'), true);
END $$;
