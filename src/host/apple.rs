//! Reads the text that macOS's own tools print.

use super::reading::Power;

/// From `pmset -g batt`, `pmset -g` and `notifyutil -g com.apple.system.thermalpressurelevel`.
pub fn power(battery: &str, settings: &str, thermal: &str) -> Power {
    const LEVELS: [&str; 5] = ["nominal", "moderate", "heavy", "trapping", "sleeping"];
    const HEAVY: usize = 2;
    let source = battery.split_once("drawing from '").and_then(|(_, rest)| rest.split('\'').next());
    // Macs that have a High Power Mode print `powermode` in place of `lowpowermode`.
    let mode = setting(settings, "lowpowermode").or_else(|| setting(settings, "powermode"));
    let level = setting(thermal, "com.apple.system.thermalpressurelevel").filter(|&level| level < LEVELS.len());
    Power {
        on_battery: source.map(|source| source != "AC Power"),
        low_power: mode.map(|mode| mode == 1),
        thermal: level.map(|level| LEVELS[level]),
        throttled: level.map(|level| level >= HEAVY),
    }
}

fn setting(text: &str, name: &str) -> Option<usize> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|&word| word == name).and(words.next())?.parse().ok()
    })
}

/// The busiest GPU in `ioreg -r -d 1 -w 0 -c IOAccelerator`.
pub fn gpu_percent(ioreg: &str) -> Option<f64> {
    ioreg.split("+-o ").filter_map(|gpu| number(gpu, "Device Utilization %")).max().map(f64::from)
}

/// `Apple M2 Pro (19 cores)`, from the same text.
pub fn gpus(ioreg: &str) -> Vec<String> {
    let describe = |gpu: &str| {
        let model = value(gpu, "model")?.strip_prefix('"')?.split('"').next()?;
        Some(number(gpu, "gpu-core-count").map_or(model.to_owned(), |cores| format!("{model} ({cores} cores)")))
    };
    ioreg.split("+-o ").filter_map(describe).collect()
}

/// The text after a key. The closing quote matters: some keys begin with others.
fn value<'a>(block: &'a str, key: &str) -> Option<&'a str> {
    Some(block.split_once(&format!("\"{key}\""))?.1.trim_start().strip_prefix('=')?.trim_start())
}

fn number(block: &str, key: &str) -> Option<u32> {
    value(block, key)?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hot_laptop_on_battery() {
        let battery = "Now drawing from 'Battery Power'\n -InternalBattery-0 (id=7)\t61%; discharging; present: true\n";
        let settings = "Currently in use:\n standby              1\n lowpowermode         1\n";
        let expected =
            Power { on_battery: Some(true), low_power: Some(true), thermal: Some("heavy"), throttled: Some(true) };
        assert_eq!(power(battery, settings, "com.apple.system.thermalpressurelevel 2\n"), expected);
    }

    #[test]
    fn high_power_mode_is_not_low_power() {
        let read = power("Now drawing from 'AC Power'", " powermode   2", "com.apple.system.thermalpressurelevel 1");
        let no = Some(false);
        assert_eq!(read, Power { on_battery: no, low_power: no, thermal: Some("moderate"), throttled: no });
        assert_eq!(power("", " powermode   1", "").low_power, Some(true));
    }

    #[test]
    fn unreadable_text_is_unknown() {
        assert_eq!(power("", "lowpowermode", "com.apple.system.thermalpressurelevel 30"), Power::default());
        assert_eq!((gpu_percent("+-o X\n{}"), gpus("+-o X\n{}")), (None, vec![]));
    }

    #[test]
    fn ioreg_names_the_gpu_and_its_use() {
        let ioreg = r#"+-o AGXAcceleratorG14X  <class AGXAcceleratorG14X, id 0x1000004c8, busy 0 (313 ms)>
    {
      "PerformanceStatistics" = {"Device Utilization % at cur p-state"=99,"Device Utilization %"=74,"x"=1}
      "model" = "Apple M2 Pro"
      "gpu-core-count" = 19
    }"#;
        assert_eq!(gpu_percent(ioreg), Some(74.0));
        assert_eq!(gpus(ioreg), ["Apple M2 Pro (19 cores)"]);
    }
}
