package audit

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"github.com/l2agent/l2agent/internal/base/usertext"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

// WriteText writes the verdict, then what needs attention, and then the rest.
func (r *Report) WriteText(out io.Writer) error {
	w := bufio.NewWriter(out)
	fmt.Fprintf(w, "%s: %s\n", strings.ToUpper(string(r.Verdict)), r.headline())
	for _, f := range r.Attention {
		fmt.Fprintln(w, strings.ToUpper(strings.ReplaceAll(f.Kind, "_", " ")), usertext.Printable(f.Message))
	}
	if r.Changes != nil {
		writeList(w, "Dry run: nothing was changed. After a start:", append(r.Changes.summary(), r.Notes...))
		fmt.Fprintln(w)
		r.Changes.writeDetails(w)
	} else {
		writeList(w, "Also:", r.Notes)
	}
	if len(r.Options) > 0 {
		fmt.Fprintln(w)
	}
	for _, o := range r.Options {
		fmt.Fprintln(w, o)
	}
	return w.Flush()
}

func (r *Report) headline() string {
	switch r.Verdict {
	case Refused:
		return "The configuration has faults."
	case Failed:
		return "The dry run did not come to its end."
	case Unsafe:
		return "Do not start " + r.Program + " yet."
	}
	good := "The configuration is accepted."
	if r.Check == DryRun {
		good = "No interface would be shut, and there is no problem."
	}
	if r.Verdict == Review {
		good += " Read this before you start " + r.Program + ":"
	}
	return good
}

func writeList(w io.Writer, title string, lines []string) {
	if len(lines) > 0 {
		fmt.Fprintf(w, "\n%s\n", title)
	}
	for _, line := range lines {
		fmt.Fprintf(w, "  %s\n", usertext.Printable(line))
	}
}

// String is the option's line in the text.
func (o Option) String() string {
	line := usertext.Printable(o.Place) + ": " + usertext.Printable("["+o.Section+"] "+o.Name)
	if o.Hidden {
		line += " = (not shown)"
	} else if o.Value != nil {
		line += " = " + usertext.Printable(*o.Value)
	}
	switch o.Outcome {
	case Honoured:
		return line + ": honoured"
	case Overridden:
		return line + ": overridden by " + usertext.Printable(o.Reason)
	case OptionRefused:
		return line + ": REFUSED: " + o.Reason
	}
	return line + ": " + strings.ReplaceAll(string(o.Outcome), "_", " ") + ": " + o.Reason
}

func (c *Changes) summary() (lines []string) {
	for _, br := range c.Bridges {
		line := fmt.Sprintf("%s: %d flows added, %d removed, %d changed, %d given our cookie, %d untouched",
			br.Name, br.Added, br.Removed, br.Changed, br.Adopted, br.Untouched)
		if br.Objects > 0 {
			line += fmt.Sprintf("; %d groups or meters written", br.Objects)
		}
		lines = append(lines, line)
	}
	wired := 0
	for _, p := range c.Ports {
		if p.State == control.PortActive {
			wired++
		}
	}
	return append(lines, fmt.Sprintf("OVSDB: %d rows written", len(c.Rows)), fmt.Sprintf("ports: %d of %d wired", wired, len(c.Ports)))
}

func (c *Changes) writeDetails(w io.Writer) {
	for _, p := range c.Ports {
		fmt.Fprintf(w, "port %q on %q: %s", p.ID, p.Interface, p.State)
		if p.LocalVLAN != 0 {
			fmt.Fprintf(w, ", local VLAN %d", p.LocalVLAN)
		}
		fmt.Fprintln(w, strings.TrimSuffix(", "+p.Reason, ", "))
	}
	for _, row := range c.Rows {
		fmt.Fprintln(w, "row", row)
	}
	for _, br := range c.Bridges {
		for _, f := range br.Flows {
			switch {
			case f.Old == "":
				fmt.Fprintf(w, "flow %s + %s\n", br.Name, f.New)
			case f.New == "":
				fmt.Fprintf(w, "flow %s - %s\n", br.Name, f.Old)
			default:
				fmt.Fprintf(w, "flow %s < %s\nflow %[1]s > %[3]s\n", br.Name, f.Old, f.New)
			}
		}
	}
}
