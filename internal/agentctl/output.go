package agentctl

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
)

func printJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// table lines up rows under a heading.
type table struct{ w *tabwriter.Writer }

func newTable(w io.Writer, heading ...string) table {
	t := table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	t.row(heading...)
	return t
}

func (t table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = plain(cell)
		if cell == "" {
			cells[i] = "-"
		}
	}
	_, _ = fmt.Fprintln(t.w, strings.Join(cells, "\t")) // end reports any error.
}

func (t table) end() error { return t.w.Flush() }

// plain keeps ids and messages, which anyone may have written, from steering the terminal.
func plain(text string) string {
	text = strings.ReplaceAll(text, "\n", "; ")
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

func number[T int | uint32 | uint64](n T) string { return fmt.Sprint(n) }

// optional shows zero as absent.
func optional[T int | uint32](n T) string {
	if n == 0 {
		return ""
	}
	return number(n)
}
