//! A short report as blocks of plain text and tables, which [`super::table`] and [`super::markdown`] draw.

use super::number::MISSING;

#[derive(Debug, Default)]
pub struct Document {
    pub blocks: Vec<Block>,
}

#[derive(Debug)]
pub enum Block {
    Title(String),
    Heading(String),
    Text(String),
    /// The sentence that a reader is looking for.
    Verdict(Field),
    List(Vec<String>),
    Table(Vec<Column>),
}

#[derive(Debug)]
pub struct Column {
    /// A line break marks where a terminal may fold it.
    pub title: String,
    pub is_figure: bool,
    pub fields: Vec<Field>,
}

#[derive(Debug, Clone, Default)]
pub struct Field {
    pub text: String,
    pub tone: Tone,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Bad,
    Doubt,
}

impl Tone {
    pub fn on(self, text: impl Into<String>) -> Field {
        Field { text: text.into(), tone: self }
    }
}

impl<T: Into<String>> From<T> for Field {
    fn from(text: T) -> Self {
        Tone::Plain.on(text)
    }
}

impl Document {
    pub fn push(&mut self, block: Block) {
        self.blocks.push(block);
    }

    /// Adds a list under a heading, unless it is empty.
    pub fn section(&mut self, heading: &str, items: Vec<String>) {
        if !items.is_empty() {
            self.blocks.extend([Block::Heading(heading.to_owned()), Block::List(items)]);
        }
    }

    pub fn table<T>(&mut self, table: Table<T>) {
        if !table.items.is_empty() {
            self.push(Block::Table(table.columns));
        }
    }
}

/// Builds a table with a row for each item. A column with nothing in it is left out.
pub struct Table<'a, T> {
    items: &'a [T],
    columns: Vec<Column>,
}

impl<'a, T> Table<'a, T> {
    pub fn of(items: &'a [T]) -> Self {
        Self { items, columns: Vec::new() }
    }

    pub fn text<F: Into<Field>>(self, title: &str, field: impl FnMut(&'a T) -> F) -> Self {
        self.column(title, false, field)
    }

    pub fn figure<F: Into<Field>>(self, title: &str, field: impl FnMut(&'a T) -> F) -> Self {
        self.column(title, true, field)
    }

    /// Text that names a group of rows, on the first of them only.
    pub fn group(self, title: &str, name: impl Fn(&'a T) -> String) -> Self {
        let mut previous = None;
        self.text(title, |item| {
            let name = name(item);
            if previous.replace(name.clone()).as_ref() == Some(&name) { String::new() } else { name }
        })
    }

    pub fn when(self, condition: bool, add: impl FnOnce(Self) -> Self) -> Self {
        if condition { add(self) } else { self }
    }

    fn column<F: Into<Field>>(mut self, title: &str, is_figure: bool, field: impl FnMut(&'a T) -> F) -> Self {
        let fields: Vec<Field> = self.items.iter().map(field).map(Into::into).collect();
        if fields.iter().any(|field| !field.text.is_empty() && field.text != MISSING) {
            self.columns.push(Column { title: title.to_owned(), is_figure, fields });
        }
        self
    }
}

/// The fields of each row in turn.
pub fn rows(columns: &[Column]) -> impl Iterator<Item = impl Iterator<Item = &Field>> {
    let height = columns.first().map_or(0, |column| column.fields.len());
    (0..height).map(move |row| columns.iter().map(move |column| &column.fields[row]))
}
