//! How alike sentences are to a first one, by all-MiniLM-L6-v2 called from Rust.
//!
//!     hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx vocab.txt --local-dir minilm
//!     befit compile minilm/onnx/model.onnx -o encoder.bef --weights int8
//!     befit link encoder.bef -o libencoder.so
//!     rustc -O --edition 2021 examples/embedding/similar.rs -L .
//!     LD_LIBRARY_PATH=. ./similar minilm/vocab.txt "A cat sleeps." "The kitten naps." "Prices rose."

use std::collections::HashMap;
use std::ffi::{c_char, c_int, c_void, CStr};

const WIDTH: usize = 384;

// As encoder.h declares them. For a larger model, bindgen writes these.
#[link(name = "encoder")]
extern "C" {
    fn encoder_open(threads: c_int) -> *mut c_void;
    fn encoder_close(model: *mut c_void);
    fn encoder_error() -> *const c_char;
    fn encoder_main(
        model: *mut c_void,
        batch_size: i64,
        sequence_length: i64,
        input_ids: *const i64,
        attention_mask: *const i64,
        token_type_ids: *const i64,
        out_last_hidden_state: *mut f32,
    ) -> c_int;
}

struct Encoder(*mut c_void);

fn last_error() -> String {
    unsafe { CStr::from_ptr(encoder_error()) }.to_string_lossy().into_owned()
}

impl Encoder {
    fn open() -> Result<Self, String> {
        let model = unsafe { encoder_open(0) };
        if model.is_null() { Err(last_error()) } else { Ok(Self(model)) }
    }

    /// The sum over the tokens, scaled to a length of 1.
    fn embed(&self, ids: &[i64]) -> Result<Vec<f32>, String> {
        let (mask, types, mut states) = (vec![1; ids.len()], vec![0; ids.len()], vec![0.0; ids.len() * WIDTH]);
        let length = ids.len() as i64;
        let status =
            unsafe { encoder_main(self.0, 1, length, ids.as_ptr(), mask.as_ptr(), types.as_ptr(), states.as_mut_ptr()) };
        if status != 0 {
            return Err(last_error());
        }
        let sums: Vec<f32> = (0..WIDTH).map(|at| states.iter().skip(at).step_by(WIDTH).sum()).collect();
        let norm = sums.iter().map(|x| x * x).sum::<f32>().sqrt();
        Ok(sums.iter().map(|x| x / norm).collect())
    }
}

impl Drop for Encoder {
    fn drop(&mut self) {
        unsafe { encoder_close(self.0) }
    }
}

/// WordPiece, for plain English: each word is cut into the longest pieces that the vocabulary has.
fn tokens(text: &str, vocabulary: &HashMap<&str, i64>) -> Vec<i64> {
    let spaced = |c: char| if c.is_ascii_punctuation() { format!(" {c} ") } else { c.to_lowercase().to_string() };
    let mut ids = vec![vocabulary["[CLS]"]];
    for mut word in text.chars().map(spaced).collect::<String>().split_whitespace() {
        let mut prefix = "";
        while !word.is_empty() {
            let piece = |end| Some((*vocabulary.get(format!("{prefix}{}", word.get(..end)?).as_str())?, end));
            let (id, end) = (1..=word.len()).rev().find_map(piece).unwrap_or((vocabulary["[UNK]"], word.len()));
            ids.push(id);
            (word, prefix) = (&word[end..], "##");
        }
    }
    ids.push(vocabulary["[SEP]"]);
    ids
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, path, first, others @ ..] = &arguments[..] else {
        return Err("usage: similar VOCABULARY SENTENCE OTHERS...".into());
    };
    let (listed, encoder) = (std::fs::read_to_string(path)?, Encoder::open()?);
    let vocabulary = listed.lines().zip(0..).collect();
    let wanted = encoder.embed(&tokens(first, &vocabulary))?;
    for other in others {
        let found = encoder.embed(&tokens(other, &vocabulary))?;
        println!("{:5.2}  {other}", wanted.iter().zip(found).map(|(x, y)| x * y).sum::<f32>());
    }
    Ok(())
}
