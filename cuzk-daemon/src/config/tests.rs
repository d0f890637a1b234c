use super::*;

const EXAMPLE: &str = include_str!("../../cuzk.example.toml");

#[test]
fn the_example_shows_the_defaults_however_it_is_saved() {
    assert_eq!(Config::parse(EXAMPLE).unwrap(), Config::default());
    let from_windows = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    assert_eq!(Config::parse(&from_windows).unwrap(), Config::default());
}

#[test]
fn every_key_of_curios_daemon_is_taken() {
    let config = Config::parse(
        r#"
        daemon = { listen = "0.0.0.0:9820", status_listen = "0.0.0.0:9821", colour = 1 }
        gpus = { devices = [1, "GPU-00000000-0000-0000-0000-0000000000ff"], gpu_threads = 32, gpu_workers_per_device = 2 }
        scheduler = { max_batch_size = 2, max_batch_wait_ms = 500, sort_by_type = true }
        synthesis = { threads = 8, partition_workers = 10 }
        srs = { param_cache = "/keys", preload = ["porep-32g"] }
        logging = { level = "debug", format = "json" }
        [memory]
        total_budget = "100GB"
        safety_margin = 4096
        eviction_min_idle = "7"
        pinned_budget = "50GiB"
        working_memory_budget = "80GiB"
        [pipeline]
        enabled = true
        synthesis_lookahead = 1
        synthesis_concurrency = 1
        max_parallel_synthesis = 18
        slot_size = 0
        max_gpu_queue_depth = 8
        "#,
    )
    .unwrap();
    assert_eq!(config.daemon.listen.0.to_string(), "0.0.0.0:9820");
    assert_eq!(config.gpus.devices, [DeviceName::Index(1), DeviceName::Uuid(255)].map(Text));
    assert_eq!(config.gpus.devices[1].0.to_string(), "GPU-00000000-0000-0000-0000-0000000000ff");
    assert_eq!(config.memory.total_budget.0, Budget::Bytes(100_000_000_000));
    assert_eq!(config.memory.safety_margin, 4096);
    assert_eq!(config.key_folder(), KeyFolder::new("/keys"));
    assert_eq!((config.log_level(), config.log_format()), ("debug", LogFormat::Json));
    assert!(config.warnings[0].contains("\"daemon.colour\" is unknown"));
    assert_eq!(config.warnings.iter().filter(|line| line.contains("means nothing")).count(), 10);
}

#[test]
fn a_malformed_value_is_an_error_with_its_line() {
    for (table, line, cause) in [
        ("memory", r#"total_budget = "lots""#, "not a size"),
        ("memory", r#"total_budget = "1,5GiB""#, "not a size"),
        ("memory", "safety_margin = -1", "not a size"),
        ("memory", r#"eviction_min_idle = "5ms""#, "not a duration"),
        ("daemon", r#"listen = "example""#, "not an address"),
        ("daemon", r#"allow_from = ["10.0.0.0/33"]"#, "not a network"),
        ("gpus", "devices = [-1]", "not a device"),
        ("gpus", r#"backend = "metal""#, "not a backend"),
        ("srs", r#"preload = ["porep-16g"]"#, "not a circuit id"),
        ("scheduler", "max_jobs = 0", "nonzero"),
        ("pipeline", r#"synthesis_lookahead = "big""#, "expected u16"),
        ("logging", r#"format = "xml""#, "expected `text` or `json`"),
    ] {
        let error = Config::parse(&format!("\n[{table}]\n{line}\n")).unwrap_err();
        assert!(error.contains("line 3") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_setting_under_which_no_job_passes_is_an_error_that_names_it() {
    for line in [
        "memory.total_budget = 64",
        "daemon.max_message_size = 256",
        "gpus.vram_limit = 12",
        "scheduler.job_timeout = 0",
        "gpus.hang_timeout = '0s'",
    ] {
        let error = Config::parse(line).unwrap().check().unwrap_err().to_string();
        assert!(error.starts_with(line.split(' ').next().unwrap()), "{error}");
    }
    Config::default().check().unwrap();
}

#[test]
fn a_misspelt_key_gets_the_nearest_right_spelling() {
    for (line, right) in [
        ("memory.totl_budget = 1", Some("memory.total_budget")),
        ("gpus.vram-limit = 1", Some("gpus.vram_limit")),
        ("daemon.job_timeout = 1", Some("scheduler.job_timeout")),
        ("[gpu]\nbackend = 'cpu'", Some("gpus")),
        ("colour = 1", None),
    ] {
        let warning = Config::parse(line).unwrap().warnings.remove(0);
        let hint =
            warning.split_once("did you mean ").map(|(_, hint)| hint.trim_matches(['"', '?']));
        assert_eq!(hint, right, "{warning}");
    }
}
