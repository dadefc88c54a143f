package agentctl

import (
	"cmp"
	"os"
	"regexp"

	"golang.org/x/term"

	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
)

// stateColours only repeats what the words say.
var stateColours = map[string]table.Colour{
	control.PortActive: table.Green, control.PortBuild: table.Yellow, control.PortDown: table.Red, control.PortError: table.Red,
	control.Delivered: table.Green, control.Sent: table.Green, control.Diverted: table.Yellow, control.Unknown: table.Yellow, control.Dropped: table.Red,
	vswitch.LinkDown: table.Red, control.Fault: table.Red, control.Notice: table.Yellow,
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

// printer writes for the place that the output goes to. Its Width is 0 unless that is a terminal.
type printer struct{ table.Style }

func (s *session) printer() printer {
	width, _ := s.screen()
	coloured := s.colour.value == "always" || s.colour.value == "auto" && width > 0 && os.Getenv("NO_COLOR") == ""
	return printer{table.Style{Coloured: coloured, Width: width, FoldBefore: actionsWord}}
}

// newTable starts a table that has colours on a terminal, and is folded to its width.
func (s *session) newTable(heading ...string) *table.Table {
	return s.printer().New(s.stdout, heading...)
}

const wideScreen = 200

var uuid = regexp.MustCompile(`\b([0-9a-f]{8})((-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{24})\b`)

// shorten cuts ids to the length that people know them by, where room is scarce.
func (p printer) shorten(text string) string {
	if p.Width == 0 || p.Width >= wideScreen {
		return text
	}
	return uuid.ReplaceAllString(text, "$1")
}

func text(s string) table.Cell { return table.Cell{Text: s} }

func coloured(s string, c table.Colour) table.Cell { return table.Cell{Text: s, Colour: c} }
