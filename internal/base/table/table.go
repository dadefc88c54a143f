// Package table prints rows in columns, for a terminal or as Markdown. A Table belongs to one goroutine.
//
// It does not use text/tabwriter, which counts a colour's escape sequence as text and cannot fold a column.
package table

import (
	"cmp"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Colour is the parameter of an SGR sequence (ECMA-48).
type Colour string

// The colours.
const (
	Bold    Colour = "1"
	Faint   Colour = "2"
	Red     Colour = "31"
	Green   Colour = "32"
	Yellow  Colour = "33"
	Magenta Colour = "35"
	Cyan    Colour = "36"
)

// Style describes the place that the output goes to. The zero Style is plain text of any width.
type Style struct {
	Coloured bool
	// Width, unless it is 0, is that to which a table's last column is folded.
	Width int
	// FoldBefore, if set, begins the words before which a line is best folded.
	FoldBefore string
}

// Paint colours text, if the style has colours.
func (s Style) Paint(c Colour, text string) string {
	if !s.Coloured || c == "" || text == "" {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// Cell is a text with an optional colour.
type Cell struct {
	Text   string
	Colour Colour
}

// Table holds its rows until Flush.
type Table struct {
	// AlignRight lists the columns that hold numbers.
	AlignRight []int
	// Highlight, if set, colours the lines of the last column in place.
	Highlight func(lines []string)

	style    Style
	markdown bool
	out      io.Writer
	rows     [][]Cell
}

// New starts a table in plain text, with or without a heading. It shows an empty cell as "-", so that a script
// can split a row into fields.
func New(out io.Writer, heading ...string) *Table { return Style{}.New(out, heading...) }

// New starts a table in this style.
func (s Style) New(out io.Writer, heading ...string) *Table {
	t := &Table{style: s, out: out}
	if len(heading) > 0 {
		t.Cells(cells(heading, Faint)...)
	}
	return t
}

// Markdown starts a Markdown table. Its columns are not lined up, as one long cell would then show in every
// line of a diff.
func Markdown(out io.Writer, heading ...string) *Table {
	t := &Table{markdown: true, out: out}
	t.Row(heading...)
	t.Row(slices.Repeat([]string{"---"}, len(heading))...)
	return t
}

func cells(texts []string, c Colour) []Cell {
	row := make([]Cell, len(texts))
	for i, text := range texts {
		row[i] = Cell{text, c}
	}
	return row
}

// Row is Cells without colours.
func (t *Table) Row(texts ...string) { t.Cells(cells(texts, "")...) }

// Cells adds a row, whose texts pass through Printable. A single cell is a title, and stands outside the columns.
func (t *Table) Cells(row ...Cell) {
	row = slices.Clone(row)
	for i := range row {
		row[i].Text = Printable(row[i].Text)
		if len(row) > 1 && !t.markdown {
			row[i].Text = cmp.Or(row[i].Text, "-")
		}
	}
	if len(row) == 0 {
		row = []Cell{{}}
	}
	t.rows = append(t.rows, row)
}

// Flush writes the rows so far. Later ones get columns of their own.
func (t *Table) Flush() error {
	var b strings.Builder
	widths := t.widths()
	for _, row := range t.rows {
		if t.markdown {
			writeMarkdown(&b, row)
		} else {
			t.writeColumns(&b, row, widths)
		}
	}
	t.rows = nil
	_, err := io.WriteString(t.out, b.String())
	return err
}

// widths returns those of all columns but the last.
func (t *Table) widths() (widths []int) {
	for _, row := range t.rows {
		for i, c := range row[:len(row)-1] {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], utf8.RuneCountInString(c.Text))
		}
	}
	return widths
}

func writeMarkdown(b *strings.Builder, row []Cell) {
	for _, c := range row {
		b.WriteString("| " + strings.ReplaceAll(c.Text, "|", `\|`) + " ")
	}
	b.WriteString("|\n")
}

func (t *Table) writeColumns(b *strings.Builder, row []Cell, widths []int) {
	// With less than leastRoom left, the last column starts on a line of its own, indented by hang.
	const leastRoom, hang = 32, 4
	indent := 0
	for i, c := range row[:len(row)-1] {
		text := t.style.Paint(c.Colour, c.Text)
		padding := strings.Repeat(" ", widths[i]-utf8.RuneCountInString(c.Text))
		if slices.Contains(t.AlignRight, i) {
			b.WriteString(padding + text + "  ")
		} else {
			b.WriteString(text + padding + "  ")
		}
		indent += widths[i] + 2
	}

	last := row[len(row)-1]
	lines := []string{last.Text}
	if width := t.style.Width; width > 0 && len(last.Text) > 1 && indent+utf8.RuneCountInString(last.Text) > width {
		if width-indent < leastRoom && indent > hang {
			indent = hang
			b.WriteString("\n" + strings.Repeat(" ", indent))
		}
		lines = t.style.Fold(last.Text, max(width-indent, leastRoom/2))
	}
	if t.Highlight != nil && t.style.Coloured && last.Colour == "" {
		t.Highlight(lines)
	}
	for i := range lines {
		lines[i] = t.style.Paint(last.Colour, lines[i])
	}
	b.WriteString(strings.Join(lines, "\n"+strings.Repeat(" ", indent)) + "\n")
}

// Fold breaks text into lines: at FoldBefore if it can, and else after spaces and commas.
func (s Style) Fold(text string, width int) (lines []string) {
	rest := []rune(text)
	for len(rest) > width {
		line := string(rest[:width])
		if i := strings.Index(line, " "+s.FoldBefore); i > 0 && s.FoldBefore != "" {
			line = line[:i+1]
		} else if i := strings.LastIndexAny(line, " ,"); i > 0 {
			line = line[:i+1]
		}
		lines = append(lines, strings.TrimRight(line, " "))
		rest = rest[utf8.RuneCountInString(line):]
	}
	return append(lines, string(rest))
}

// Printable puts text on one line, and keeps ids and messages, which anyone may have written, from steering the terminal.
func Printable(text string) string {
	text = strings.ReplaceAll(text, "\n", "; ")
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
