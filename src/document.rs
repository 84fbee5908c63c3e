//! A short report as blocks of plain text and tables, to be drawn for a terminal, as Markdown or as HTML.

/// Stands for a figure that is missing.
pub const MISSING: &str = "–";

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
    Table(Sheet),
}

/// A table. A column with nothing in it is left out.
#[derive(Debug, Clone, Default)]
pub struct Sheet {
    pub columns: Vec<Column>,
    /// The rows that were cut from its end.
    pub rows_cut: usize,
}

#[derive(Debug, Clone)]
pub struct Column {
    /// A line break marks where a terminal may fold it.
    pub title: String,
    pub role: Role,
    pub fields: Vec<Field>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Text,
    /// It is set to the right.
    Figure,
    /// It holds the doubts about a row, and so stands in every part of a table that is split.
    Marks,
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
            self.push(Block::Table(table.sheet));
        }
    }
}

/// Builds a [`Sheet`] with a row for each item.
pub struct Table<'a, T> {
    items: &'a [T],
    pub sheet: Sheet,
}

impl<'a, T> Table<'a, T> {
    pub fn of(items: &'a [T]) -> Self {
        Self { items, sheet: Sheet::default() }
    }

    pub fn text<F: Into<Field>>(self, title: &str, field: impl FnMut(&'a T) -> F) -> Self {
        self.column(title, Role::Text, field)
    }

    pub fn marks(self, field: impl FnMut(&'a T) -> Field) -> Self {
        self.column("Notes", Role::Marks, field)
    }

    pub fn figure<F: Into<Field>>(self, title: &str, field: impl FnMut(&'a T) -> F) -> Self {
        self.column(title, Role::Figure, field)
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

    /// A column for each key, for tables whose columns are data.
    pub fn spread<K, F: Into<Field>>(
        self,
        keys: &[K],
        title: impl Fn(&K) -> String,
        field: impl Fn(&'a T, &K) -> F,
    ) -> Self {
        keys.iter().fold(self, |table, key| table.figure(&title(key), |item| field(item, key)))
    }

    fn column<F: Into<Field>>(mut self, title: &str, role: Role, field: impl FnMut(&'a T) -> F) -> Self {
        self.sheet.push(title, role, self.items.iter().map(field).map(Into::into).collect());
        self
    }
}

impl Sheet {
    /// A table of its first 300 rows. A column is one of figures if all its fields look like figures.
    pub fn of_rows<S: AsRef<str>>(
        titles: &[S],
        rows: impl IntoIterator<Item = Vec<String>, IntoIter: ExactSizeIterator>,
    ) -> Self {
        const MOST_ROWS: usize = 300;
        let rows = rows.into_iter();
        let mut sheet = Self { columns: Vec::new(), rows_cut: rows.len().saturating_sub(MOST_ROWS) };
        let rows: Vec<Vec<String>> = rows.take(MOST_ROWS).collect();
        let is_figure =
            |text: &str| text.starts_with(|c: char| c.is_ascii_digit() || c == '<' || c == '>') && text.len() < 20;
        for (index, title) in titles.iter().enumerate() {
            let texts = || rows.iter().map(|row| row[index].as_str());
            let holds_figures = index > 0 && texts().all(|text| is_blank(text) || is_figure(text));
            sheet.push(
                title.as_ref(),
                if holds_figures { Role::Figure } else { Role::Text },
                texts().map(Field::from).collect(),
            );
        }
        sheet
    }

    fn push(&mut self, title: &str, role: Role, fields: Vec<Field>) {
        if !fields.iter().all(|field| is_blank(&field.text)) {
            self.columns.push(Column { title: title.to_owned(), role, fields });
        }
    }

    pub fn height(&self) -> usize {
        self.columns.first().map_or(0, |column| column.fields.len())
    }

    /// Each row in turn, as its fields with their columns.
    pub fn rows(&self) -> impl Iterator<Item = impl Iterator<Item = (&Field, &Column)>> {
        (0..self.height()).map(|row| self.columns.iter().map(move |column| (&column.fields[row], column)))
    }
}

impl Column {
    pub fn is_figure(&self) -> bool {
        self.role == Role::Figure
    }

    pub fn title_on_one_line(&self) -> String {
        self.title.replace('\n', " ")
    }
}

fn is_blank(text: &str) -> bool {
    text.is_empty() || text == MISSING
}

/// A name for a table, cut so that it cannot push the figures off the screen.
pub fn name(text: &str) -> String {
    crate::text::shorten(text, 32)
}

/// `14/16`.
pub fn share(part: usize, whole: usize) -> String {
    if whole == 0 { MISSING.to_owned() } else { format!("{part}/{whole}") }
}
