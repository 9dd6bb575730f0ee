// This engine's row of the table: an EngineManifest, as in worker/engines/table.h.
{.name = "python",
 .format = "Python",
 .endings = {".py"},
 .platform = "python",
 .backend = "python",
 .repository_file = "model.py",
 .runs_code = true,
 .options = {{"max_initialize_s", {}}},
 .advice_if_missing = "install cotenant again"}
