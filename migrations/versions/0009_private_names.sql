-- Internal functions now start with an underscore. Renaming them keeps whatever depends on them.
-- A new database has no functions yet.
DO $$
DECLARE
    internal record;
BEGIN
    FOR internal IN
        SELECT oid::regprocedure AS signature, proname FROM pg_proc
        WHERE pronamespace = 'joinfit'::regnamespace AND proname IN (
            'acts_as', 'acts_as_any', 'advance_job', 'announce_job', 'as_level', 'as_number',
            'automaton_scores', 'base_type', 'best_vertices', 'bits_as_float', 'bits_at',
            'bounded_exp', 'build_indexes', 'check_names', 'check_owner', 'checked_k',
            'checked_type', 'claim_job', 'delete_version_parts', 'dot_sql', 'drop_indexes',
            'end_attempt', 'escaped', 'evidence', 'features', 'find_vertex', 'fingerprint',
            'fingerprinted_version', 'forest_scores', 'graph_sides', 'graph_version',
            'has_fingerprint', 'id_type_of', 'index_lists', 'indexed_nearest', 'is_readable',
            'keeps_labels', 'label_chances', 'level_codes', 'may_become', 'model_id', 'move_source',
            'named_vectors', 'note_embeddings', 'one_vertex', 'option_text', 'own_model',
            'packed_text', 'paged', 'pgvector_schema', 'polynomial_scores', 'probabilities',
            'reads_whole', 'refusal', 'release_job', 'renew_job', 'score', 'statement',
            'stored_bytes', 'stored_floats', 'stored_head', 'stored_integers', 'stored_neighbours',
            'stored_versions', 'submitter_login', 'unpacked_texts', 'version_id', 'without_queries',
            'word_as_float', 'word_at')
    LOOP
        EXECUTE format('ALTER FUNCTION %s RENAME TO %I', internal.signature, '_' || internal.proname);
    END LOOP;
END
$$;

ALTER TABLE joinfit.model_scorer DROP radix, DROP page_states, DROP roots, DROP cuts, DROP cut_ends;
ALTER TABLE joinfit.model_page DROP targets;

ALTER TABLE joinfit.model_scorer ADD settings json;
