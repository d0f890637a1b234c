//! Tells the tests which vector instructions the building machine lacks, so that those which
//! need them are reported as skipped. The library itself decides when it runs.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(host_lacks, values(\"ifma\", \"avx2\"))");
    #[cfg(target_arch = "x86_64")]
    for (name, is_present) in [
        ("ifma", is_x86_feature_detected!("avx512ifma")),
        ("avx2", is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")),
    ] {
        if !is_present {
            println!("cargo::rustc-cfg=host_lacks=\"{name}\"");
        }
    }
}
