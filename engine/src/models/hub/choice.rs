//! Which of a repository's files a tag means.

use anyhow::{Result, bail};

use crate::models::{import, split};

/// Tried in order when a repository offers several quantisations and none is named.
const USUAL_TAGS: [&str; 2] = ["Q4_K_M", "Q8_0"];

/// A projector is small beside its model and suffers more from rounding, so the finer types come first.
const PROJECTOR_TAGS: [&str; 4] = ["F16", "BF16", "F32", "Q8_0"];

#[derive(Debug, PartialEq)]
pub(in crate::models) enum Choice {
    Gguf {
        parts: Vec<String>,
    },
    /// `description` is the configuration and tokenizer, which in turn name the weights.
    Safetensors {
        description: Vec<String>,
    },
}

impl Choice {
    /// A ready GGUF comes before an import. A tag that fits two files is an error, never a guess.
    pub(super) fn among(files: &[&str], tag: Option<&str>) -> Result<Self> {
        let ggufs: Vec<&str> =
            files.iter().copied().filter(|file| file.ends_with(".gguf") && !split::is_later_part(file)).collect();
        let models = models(&ggufs, import::description(files).is_some());
        let tagged = |tag: &str| -> Vec<&str> { models.iter().copied().filter(|file| has_tag(file, tag)).collect() };
        let found = match tag {
            Some(file) if file.ends_with(".gguf") => ggufs.iter().copied().filter(|&gguf| gguf == file).collect(),
            Some(tag) => tagged(tag),
            None => USUAL_TAGS.into_iter().map(tagged).find(|found| !found.is_empty()).unwrap_or(models.clone()),
        };
        match found[..] {
            [file] => Ok(Self::Gguf { parts: split::names(file) }),
            [] if let Some(description) = import::description(files)
                && (ggufs.is_empty() || import::quantisation(tag).is_ok()) =>
            {
                Ok(Self::Safetensors { description })
            }
            [] if ggufs.is_empty() => {
                bail!("it holds neither GGUF files nor model.safetensors: {}", import::USE_A_GGUF)
            }
            [] => bail!("no file matches {}; {}", tag.unwrap_or("a model"), offer(&ggufs)),
            _ => bail!("several files could be meant; {}", offer(&found)),
        }
    }
}

/// The projector in the model's own folder, or else in any. Two that could be meant are an error, never a guess.
pub(super) fn projector(files: &[&str], model: &str) -> Result<Option<String>> {
    let folder = |file: &str| file.rsplit_once('/').map_or("", |(folder, _)| folder).to_owned();
    let all: Vec<&str> = files.iter().copied().filter(|file| is_projector(file)).collect();
    let beside: Vec<&str> = all.iter().copied().filter(|file| folder(file) == folder(model)).collect();
    let offered = if beside.is_empty() { all } else { beside };
    let tagged = |tag| -> Vec<&str> { offered.iter().copied().filter(|file| has_tag(file, tag)).collect() };
    match &PROJECTOR_TAGS.into_iter().map(tagged).find(|found| !found.is_empty()).unwrap_or(offered.clone())[..] {
        [] => Ok(None),
        [file] => Ok(Some((*file).to_owned())),
        several => bail!(
            "several projectors could be meant; give --mmproj \"$(bench pull OWNER/REPO:FILE)\" with one of:\n  {}",
            several.join("\n  ")
        ),
    }
}

pub(crate) fn is_projector(file: &str) -> bool {
    file.ends_with(".gguf") && file.to_lowercase().contains("mmproj")
}

/// Whether a file drafts for the model beside it, whose tag it often shares.
pub(crate) fn is_drafter(file: &str) -> bool {
    let name = file.rsplit('/').next().unwrap_or(file).to_lowercase();
    name.ends_with(".gguf")
        && ["mtp-", "dflash-", "dflash2-", "eagle3-", "dspark-"].iter().any(|prefix| name.starts_with(prefix))
}

/// Leaves out projectors, importance matrices, the split copy of a model that is also there whole, and drafters, unless
/// the repository is one of drafters alone.
fn models<'a>(ggufs: &[&'a str], has_safetensors: bool) -> Vec<&'a str> {
    let is_companion = |file: &str| is_projector(file) || file.starts_with("imatrix");
    let is_copy =
        |file: &str| ggufs.iter().any(|&whole| whole != file && whole == format!("{}.gguf", split::stem(file)));
    let (drafters, models): (Vec<_>, Vec<_>) =
        ggufs.iter().copied().filter(|file| !is_companion(file) && !is_copy(file)).partition(|file| is_drafter(file));
    if models.is_empty() && !has_safetensors { drafters } else { models }
}

/// Whether `tag` is a whole word of the name: `F16` is not in `BF16`, nor `Q4_K` in `Q4_K_M`.
fn has_tag(file: &str, tag: &str) -> bool {
    let spelling = |text: &str| text.to_uppercase().replace("FP16", "F16").replace("FP32", "F32");
    let (name, tag) = (spelling(split::stem(file)), spelling(tag));
    name.match_indices(&tag).any(|(at, _)| {
        let (before, after) = (name[..at].chars().next_back(), name[at + tag.len()..].chars().next());
        before.is_none_or(|c| "-._/".contains(c)) && after.is_none_or(|c| "-./".contains(c))
    })
}

fn offer(files: &[&str]) -> String {
    format!("after the colon, name the quantisation or the whole name of one of:\n  {}", files.join("\n  "))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: [&str; 10] = [
        "BF16/m-BF16-00001-of-00002.gguf",
        "BF16/m-BF16-00002-of-00002.gguf",
        "m-IQ4_XS.gguf",
        "m-Q4_K_M-00001-of-00002.gguf",
        "m-Q4_K_M.gguf",
        "m-Q6_K.gguf",
        "m-Q8_0.gguf",
        "m-UD-Q6_K.gguf",
        "m.fp16.gguf",
        "mmproj-F16.gguf",
    ];

    fn parts(tag: Option<&str>) -> Vec<String> {
        match Choice::among(&FILES, tag).unwrap() {
            Choice::Gguf { parts } => parts,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_tag_picks_one_model_with_all_its_parts() {
        assert_eq!(parts(None), ["m-Q4_K_M.gguf"]);
        assert_eq!(parts(Some("q8_0")), ["m-Q8_0.gguf"]);
        assert_eq!(parts(Some("F16")), ["m.fp16.gguf"]);
        assert_eq!(parts(Some("BF16")), FILES[..2]);
        assert_eq!(parts(Some("UD-Q6_K")), ["m-UD-Q6_K.gguf"]);
        assert_eq!(parts(Some("mmproj-F16.gguf")), ["mmproj-F16.gguf"]);
    }

    #[test]
    fn a_tag_that_fits_no_file_or_two_lists_them() {
        for (tag, cause) in [("Q4_K", "no file matches"), ("Q4_XS", "no file matches"), ("Q6_K", "several files")] {
            let error = Choice::among(&FILES, Some(tag)).unwrap_err().to_string();
            assert!(error.contains(cause) && error.contains("m-UD-Q6_K.gguf"), "{error}");
        }
    }

    #[test]
    fn a_drafter_is_chosen_only_by_its_whole_name_or_where_there_is_no_model() {
        let files =
            ["dflash-m-Q8_0.gguf", "MTP/mtp-m-Q4_K_M.gguf", "eagle3-m-F16.gguf", "dspark-m-Q8_0.gguf", "m-Q8_0.gguf"];
        let only = |file: &str| Choice::Gguf { parts: vec![file.into()] };
        assert_eq!(Choice::among(&files, None).unwrap(), only(files[4]));
        assert_eq!(Choice::among(&files, Some("Q8_0")).unwrap(), only(files[4]));
        assert!(Choice::among(&files, Some("F16")).is_err());
        assert_eq!(Choice::among(&files, Some(files[0])).unwrap(), only(files[0]));
        assert_eq!(Choice::among(&files[..1], None).unwrap(), only(files[0]));
    }

    #[test]
    fn the_projector_is_the_finest_one_nearest_to_the_model() {
        let files = ["mmproj-m-Q8_0.gguf", "mmproj-m-bf16.gguf", "mmproj-m-f16.gguf", "big/mmproj.gguf", "mmproj.md"];
        let found = |files: &[&str], model| projector(files, model).unwrap();
        assert_eq!(found(&files, "m-Q8_0.gguf").unwrap(), files[2]);
        assert_eq!(found(&files, "Q8_0/m-00001-of-00002.gguf").unwrap(), files[2]);
        assert_eq!(found(&files, "big/m.gguf").unwrap(), files[3]);
        assert_eq!(found(&files[4..], "m.gguf"), None);
        let error = projector(&["mmproj-2b-f16.gguf", "mmproj-7b-f16.gguf"], "2b.gguf").unwrap_err().to_string();
        assert!(error.ends_with("\n  mmproj-2b-f16.gguf\n  mmproj-7b-f16.gguf"), "{error}");
    }

    #[test]
    fn a_drafter_does_not_stand_in_for_a_model_of_another_quantisation() {
        let files = ["m-Q4_0.gguf", "mtp-m-Q8_0.gguf"];
        assert_eq!(Choice::among(&files, None).unwrap(), Choice::Gguf { parts: vec![files[0].into()] });
    }

    #[test]
    fn safetensors_are_imported_when_no_gguf_fits() {
        let files = ["config.json", "m-Q8_0.gguf", "model.safetensors", "training.json"];
        let import = Choice::Safetensors { description: vec!["config.json".into()] };
        assert_eq!(Choice::among(&files, Some("F16")).unwrap(), import);
        assert!(matches!(Choice::among(&files, None).unwrap(), Choice::Gguf { .. }));
    }
}
