package agentctl

import (
	"bufio"
	"cmp"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

// colour is the parameter of an SGR sequence (ECMA-48). It only ever repeats what the words say.
type colour string

const (
	bold    colour = "1"
	faint   colour = "2"
	red     colour = "31"
	green   colour = "32"
	yellow  colour = "33"
	magenta colour = "35"
	cyan    colour = "36"
)

var stateColours = map[string]colour{
	control.PortActive: green, control.PortBuild: yellow, control.PortDown: red, control.PortError: red,
	control.Delivered: green, control.Sent: green, control.Diverted: yellow, control.Unknown: yellow, control.Dropped: red,
}

// screen returns the size of the terminal, or zeros if the output goes elsewhere.
func (s *session) screen() (width, height int) {
	file, ok := s.stdout.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" || !term.IsTerminal(int(file.Fd())) {
		return 0, 0
	}
	width, height, _ = term.GetSize(int(file.Fd()))
	return cmp.Or(width, 80), cmp.Or(height, 24)
}

// pen writes for the place that the output goes to.
type pen struct {
	coloured bool
	// width is 0 unless that is a terminal.
	width int
}

func (s *session) pen() pen {
	width, _ := s.screen()
	return pen{s.colour.value == "always" || s.colour.value == "auto" && width > 0 && os.Getenv("NO_COLOR") == "", width}
}

func (p pen) paint(c colour, text string) string {
	if !p.coloured || c == "" || text == "" {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

const wideScreen = 200

var uuid = regexp.MustCompile(`\b([0-9a-f]{8})(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b`)

// shorten cuts ids to the length that people know them by, where room is scarce.
func (p pen) shorten(text string) string {
	if p.width == 0 || p.width >= wideScreen {
		return text
	}
	return uuid.ReplaceAllString(text, "$1")
}

type cell struct {
	text   string
	colour colour
}

func text(s string) cell { return cell{text: s} }

// grid is a table with colours, whose last column is folded to fit a terminal.
type grid struct {
	pen
	out  io.Writer
	rows [][]cell
	// right lists the columns that hold numbers.
	right []int
	// highlight, if set, colours the lines of the last column.
	highlight func(lines []string)
}

func (s *session) newGrid(heading ...string) *grid { return s.pen().newGrid(s.stdout, heading...) }

func (p pen) newGrid(out io.Writer, heading ...string) *grid {
	g := &grid{pen: p, out: out}
	if len(heading) > 0 {
		cells := make([]cell, len(heading))
		for i, title := range heading {
			cells[i] = cell{title, faint}
		}
		g.row(cells...)
	}
	return g
}

// row adds a row. One of a single cell is a title, and stands outside the columns.
func (g *grid) row(cells ...cell) {
	for i := range cells {
		cells[i].text = plain(cells[i].text)
		if len(cells) > 1 {
			cells[i].text = cmp.Or(cells[i].text, "-")
		}
	}
	g.rows = append(g.rows, cells)
}

func (g *grid) widths() (widths []int) {
	for _, row := range g.rows {
		for i, c := range row[:len(row)-1] {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], utf8.RuneCountInString(c.text))
		}
	}
	return widths
}

func (g *grid) end() error {
	const leastRoom, hang = 32, 4
	out, widths := bufio.NewWriter(g.out), g.widths()
	for _, row := range g.rows {
		indent, last := 0, row[len(row)-1]
		for i, c := range row[:len(row)-1] {
			before, after := "", strings.Repeat(" ", widths[i]-utf8.RuneCountInString(c.text))
			if slices.Contains(g.right, i) {
				before, after = after, before
			}
			_, _ = out.WriteString(before + g.paint(c.colour, c.text) + after + "  ")
			indent += widths[i] + 2
		}
		lines := []string{last.text}
		if g.width > 0 && len(last.text) > 1 && indent+utf8.RuneCountInString(last.text) > g.width {
			if g.width-indent < leastRoom && indent > hang {
				indent = hang
				_, _ = out.WriteString("\n" + strings.Repeat(" ", indent))
			}
			lines = fold(last.text, max(g.width-indent, leastRoom/2))
		}
		if g.highlight != nil && g.coloured && last.colour == "" {
			g.highlight(lines)
		}
		for i := range lines {
			lines[i] = g.paint(last.colour, lines[i])
		}
		_, _ = out.WriteString(strings.Join(lines, "\n"+strings.Repeat(" ", indent)) + "\n")
	}
	return out.Flush()
}

// fold breaks text after spaces and commas, and before a flow's actions if it can.
func fold(text string, width int) (lines []string) {
	for rest := []rune(text); ; {
		if len(rest) <= width {
			return append(lines, string(rest))
		}
		line := string(rest[:width])
		if i := strings.Index(line, " "+actionsWord); i > 0 {
			line = line[:i+1]
		} else if i := strings.LastIndexAny(line, " ,"); i > 0 {
			line = line[:i+1]
		}
		lines, rest = append(lines, strings.TrimRight(line, " ")), rest[utf8.RuneCountInString(line):]
	}
}
