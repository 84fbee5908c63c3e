//! The flags of `bench serve`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::RangedU64ValueParser;
use clap::{Args, FromArgMatches, ValueEnum};

use crate::draft::MAX_DRAFT;
use crate::llama::holds_only_mtp;
use crate::models::could_be_model;

#[derive(Args, Clone, Debug)]
pub struct Settings {
    /// A GGUF file, a safetensors folder, or a Hugging Face name such as owner/repo:Q4_K_M
    pub model: String,
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8080)]
    pub port: u16,
    /// The address to listen on; any but a loopback address lets other machines in
    #[arg(long, default_value = "127.0.0.1", value_name = "ADDRESS", value_parser = address)]
    pub host: IpAddr,
    /// The quantisation to fetch or to make, such as Q8_0 or F16
    #[arg(long, value_name = "TYPE")]
    pub quant: Option<String>,
    /// How to draft: auto, none, lookup, mtp, or a drafter's file or owner/repo, which may follow its kind (dspark:FILE)
    #[arg(long, default_value = "auto", value_name = "KIND")]
    pub draft: Draft,
    /// The longest draft [default: 31 on a CPU and 63 on a GPU, of which a draft model guesses at most 15, mtp and eagle3 3, others a block]
    #[arg(long, value_name = "TOKENS", value_parser = within(1, MAX_DRAFT as u64), hide_short_help = true)]
    pub draft_max: Option<usize>,
    /// Verify every draft whole, even where that is slower: for measuring acceptance at a fixed length
    #[arg(long, hide_short_help = true)]
    pub draft_fixed: bool,
    /// Draft with the draft model or head alone, without lookup beside it
    #[arg(long, hide_short_help = true)]
    pub no_lookup: bool,
    /// Tokens of prompt and reply for each stream [default: 8192, or the model's trained length if less]
    #[arg(long, value_name = "TOKENS", value_parser = within(16, 1 << 24))]
    pub context: Option<usize>,
    /// Requests served at once; each has memory for a whole context
    #[arg(long, default_value_t = 4, value_name = "N", value_parser = within(1, 256))]
    pub parallel: usize,
    /// Requests that may wait for a free stream; any more get status 503
    #[arg(long, default_value_t = 64, value_name = "N", value_parser = within(0, 1 << 16), hide_short_help = true)]
    pub queue: usize,
    /// Prompt tokens in one forward pass
    #[arg(long, default_value_t = 512, value_name = "TOKENS", value_parser = within(32, 8192), hide_short_help = true)]
    pub batch: usize,
    /// CPU threads [default: one for each performance core]
    #[arg(long, value_name = "N", value_parser = within(1, 512))]
    pub threads: Option<usize>,
    /// Layers to put on the GPU; 0 uses the CPU alone [default: all]
    #[arg(long, value_name = "N")]
    pub gpu_layers: Option<u32>,
    /// Attention: llama.cpp's fused kernel (on), its plain one (off), or the fastest for the back end (auto)
    #[arg(long, value_enum, ignore_case = true, default_value = "auto", value_name = "MODE")]
    pub flash_attn: FlashAttention,
    /// Multiply quantised weights with llama.cpp's kernels, where the engine would use its own
    #[arg(long, hide_short_help = true)]
    pub no_own_products: bool,
    /// The number format of the KV cache
    #[arg(long, value_enum, ignore_case = true, default_value = "f16", value_name = "TYPE")]
    pub kv_type: KvType,
    /// Memory for the conversations that others have displaced [default: one stream's cache]
    #[arg(long, value_name = "SIZE", value_parser = byte_size_or_0, hide_short_help = true)]
    pub cache_memory: Option<u64>,
    /// Keep the prefix cache in this folder too, so that it outlives the process
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// The most that the cache folder may hold, in bytes or with a unit: 500MB, 8GiB
    #[arg(long, default_value = "8GiB", value_name = "SIZE", value_parser = byte_size, hide_short_help = true)]
    pub cache_limit: u64,
    /// The model's vision projector, needed for images: a GGUF file, or auto for the one that comes with the model
    #[arg(long, value_name = "FILE")]
    pub mmproj: Option<PathBuf>,
    /// A Jinja chat template to use instead of the model's own
    #[arg(long, value_name = "FILE")]
    pub chat_template: Option<PathBuf>,
    /// Require the API key held in this environment variable
    #[arg(long, value_name = "NAME")]
    pub api_key_env: Option<String>,
    /// Show llama.cpp's own log
    #[arg(long)]
    pub verbose: bool,
}

impl Settings {
    /// Settings from the words that would follow `bench serve`.
    pub fn parse<S: Into<std::ffi::OsString> + Clone>(words: impl IntoIterator<Item = S>) -> Result<Self, clap::Error> {
        let command = Self::augment_args(clap::Command::new("serve").no_binary_name(true));
        Self::from_arg_matches(&command.try_get_matches_from(words)?)
    }

    pub fn thread_count(&self) -> usize {
        let allowed = std::thread::available_parallelism().map_or(1, usize::from);
        self.threads.unwrap_or_else(|| performance_cores().map_or(allowed, |cores| cores.clamp(1, allowed)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Draft {
    Auto,
    None,
    Lookup,
    Mtp,
    /// A draft model, or a head: the file's contents say which. Like the two below, it may also hold any other name
    /// that a model can have, such as `owner/repo`.
    File(PathBuf),
    /// DFlash, DFlash2 or DSpark.
    DFlash(PathBuf),
    Eagle3(PathBuf),
}

impl FromStr for Draft {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (word, name) = text.split_once(':').unwrap_or((text, ""));
        let drafter = |name: &str| match could_be_model(name) {
            true => Ok(PathBuf::from(name)),
            false => Err(format!(
                "there is no file {name:?}; use auto, none, lookup, mtp, or a drafter: its GGUF file or owner/repo, \
                 which may follow mtp:, dflash:, dflash2:, dspark: or eagle3:"
            )),
        };
        match (&*word.to_ascii_lowercase(), name) {
            ("auto", "") => Ok(Self::Auto),
            ("none", "") => Ok(Self::None),
            ("lookup", "") => Ok(Self::Lookup),
            ("mtp", "") => Ok(Self::Mtp),
            ("mtp", name) => match drafter(name)? {
                path if path.is_file() && !holds_only_mtp(&path) => {
                    Err(format!("{name} is not a file of MTP layers alone; for a model's own layers, write just mtp"))
                }
                path => Ok(Self::File(path)),
            },
            (kind @ ("dflash" | "dflash2" | "dspark" | "eagle3"), "") => {
                Err(format!("{kind} needs its drafter: write {kind}:FILE"))
            }
            ("dflash" | "dflash2" | "dspark", name) => drafter(name).map(Self::DFlash),
            ("eagle3", name) => drafter(name).map(Self::Eagle3),
            _ => drafter(text).map(Self::File),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum FlashAttention {
    Auto,
    On,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum KvType {
    F32,
    F16,
    Bf16,
    #[value(name = "q8_0")]
    Q8_0,
    #[value(name = "q4_0")]
    Q4_0,
}

fn within(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

fn address(text: &str) -> Result<IpAddr, String> {
    let text = if text.eq_ignore_ascii_case("localhost") { "127.0.0.1" } else { text };
    text.parse().map_err(|_| "expected an IP address such as 127.0.0.1".into())
}

fn byte_size_or_0(text: &str) -> Result<u64, String> {
    if text == "0" { Ok(0) } else { byte_size(text) }
}

fn byte_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_ascii_lowercase();
    let scale =
        ["", "k", "m", "g", "t"].iter().zip(0..).find_map(|(prefix, power)| match unit.strip_prefix(prefix)? {
            "b" => Some(1000f64.powi(power)),
            "" | "ib" => Some(1024f64.powi(power)),
            _ => None,
        });
    match (number.trim().parse::<f64>(), scale) {
        (Ok(number), Some(scale)) if number > 0.0 => Ok((number * scale) as u64),
        _ => Err("expected a size above zero, such as 500MB or 8GiB".into()),
    }
}

/// Every thread waits for the slowest, so efficiency cores and second threads on one core slow a pass down.
#[cfg(target_os = "macos")]
fn performance_cores() -> Option<usize> {
    let (mut cores, mut size) = (0i32, size_of::<i32>());
    let name = c"hw.perflevel0.physicalcpu";
    // SAFETY: the value is a 32-bit integer.
    let status =
        unsafe { libc::sysctlbyname(name.as_ptr(), (&raw mut cores).cast(), &mut size, std::ptr::null_mut(), 0) };
    (status == 0).then_some(cores as usize)
}

#[cfg(not(target_os = "macos"))]
fn performance_cores() -> Option<usize> {
    let siblings = |cpu| std::fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")).ok();
    let cores: std::collections::HashSet<_> = (0..).map_while(siblings).collect();
    (!cores.is_empty()).then_some(cores.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        assert_eq!(byte_size("500MB"), Ok(500_000_000));
        assert_eq!(byte_size("1.5 gib"), Ok(3 << 29));
        assert_eq!(byte_size("2K"), Ok(2048));
        assert_eq!(byte_size("4096"), Ok(4096));
        for bad in ["", "0", "-1G", "GB", "3 parsecs"] {
            assert!(byte_size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_misspelt_drafter_gets_the_choices() {
        assert_eq!("Lookup".parse(), Ok(Draft::Lookup));
        assert!("lokup".parse::<Draft>().unwrap_err().contains("auto, none, lookup"));
        assert_eq!("DSpark:acme/head:Q8_0".parse(), Ok(Draft::DFlash("acme/head:Q8_0".into())));
        assert!("acme/head.gguf".parse::<Draft>().unwrap_err().contains("there is no file"));
        assert!("dflash".parse::<Draft>().unwrap_err().contains("dflash:FILE"));
    }
}
