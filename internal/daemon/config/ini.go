package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/base/usertext"
)

const (
	// maxFaults keeps a file of the wrong kind from filling the screen.
	maxFaults = 20
	// maxEntries is for all files together, as the time of viper's merge grows with its square.
	maxEntries = 5000
)

// entry is one assignment, from a file, the environment or the command line.
type entry struct {
	// group and name are in lower case.
	group, name, value string
	// place is "file:line", a variable or a flag.
	place string
	// layer numbers the files, and then the other sources, in rising precedence.
	layer int
	// glued marks an indented line that oslo.config would add to the value before it.
	glued bool
	// private marks a name that may be a piece of a wrapped password.
	private bool

	// owner is the option that the entry sets, if it is known.
	owner *option
	// winner is the entry that is in force for that option.
	winner *entry
	// verdict says why the value was not accepted.
	verdict string
}

var (
	sectionLine = regexp.MustCompile(`^\[([^\[\]]*)\]\s*([#;].*)?$`)
	optionLine  = regexp.MustCompile(`^([\w.-]+)\s*([=:])(\s?)`)
)

// iniCodec teaches viper the syntax of oslo.config. Its values are *entry, so that they keep their place.
type iniCodec struct {
	// file and layer describe the input of the next Decode.
	file  string
	layer int
	// known reports whether a name is one of the agent's options.
	known func(name string) bool

	entries []*entry
	// faults is kept here since viper would discard the good lines along with an error.
	faults []error
}

func (*iniCodec) Encode(map[string]any) ([]byte, error) {
	return nil, errors.New("configuration files are never written")
}

func (c *iniCodec) Decode(data []byte, into map[string]any) error {
	text, err := usertext.Decode(data)
	if err != nil {
		return err
	}
	for _, e := range c.parse(text) {
		into[key(e.group, e.name)] = e
		c.entries = append(c.entries, e)
	}
	return nil
}

// parse never quotes a line in a fault, as it may hold a password.
func (c *iniCodec) parse(text string) []*entry {
	var (
		entries []*entry
		group   string
		// open is the entry that an indented line would continue, and pieces are its lines.
		open   *entry
		pieces []string
	)
	finish := func() {
		if open != nil {
			open.value = strings.TrimSpace(strings.Join(pieces, "\n"))
		}
		open = nil
	}
	number, faults := 0, 0
	fault := func(problem string) {
		c.faults = append(c.faults, fmt.Errorf("%s:%d: %s", c.file, number, problem))
		faults++
	}
	for raw := range strings.SplitSeq(text, "\n") {
		number++
		if faults == maxFaults {
			break
		}
		line := strings.TrimSpace(raw)
		indented := line != "" && !strings.HasPrefix(raw, line)
		comment := line == "" || line[0] == '#' || line[0] == ';'
		if indented && open != nil && (comment || c.continues(line, pieces[len(pieces)-1])) {
			if !comment {
				pieces = append(pieces, line)
			}
			continue
		}
		glued := indented && open != nil
		finish()
		switch at := strings.IndexAny(line, "=:"); {
		case comment:
		case line[0] == '[':
			m := sectionLine.FindStringSubmatch(line)
			if m == nil || fold(m[1]) == "" {
				fault("a section's name goes in brackets, alone on its line, like [ovs]")
				continue
			}
			group = fold(m[1])
		case at <= 0:
			fault("expected name = value, a [section], or a comment that starts with #")
		case group == "":
			fault("an option comes before any section; put [DEFAULT] or another section above it")
		case len(c.entries)+len(entries) >= maxEntries:
			fault(fmt.Sprintf("the files are over the limit of %d options", maxEntries))
			return entries
		default:
			open = &entry{
				group: group, name: fold(line[:at]), place: fmt.Sprintf("%s:%d", c.file, number),
				layer: c.layer, glued: glued, private: line[at] == ':' || !optionLine.MatchString(line),
			}
			pieces = append(pieces[:0], unquote(strings.TrimSpace(line[at+1:])))
			entries = append(entries, open)
		}
	}
	finish()
	return slices.Clip(entries)
}

// continues tells a further line of a value from an option or section that is merely indented.
func (c *iniCodec) continues(line, previous string) bool {
	if sectionLine.MatchString(line) {
		return false
	}
	m := optionLine.FindStringSubmatch(line)
	if m == nil {
		return true
	}
	if m[2] == "=" || c.known(fold(m[1])) {
		return false
	}
	// A colon is also how the items of bridge_mappings are written.
	return m[3] == "" || previous == "" || strings.HasSuffix(previous, ",")
}

func unquote(s string) string {
	if len(s) >= 2 && s[0] == s[len(s)-1] && (s[0] == '"' || s[0] == '\'') {
		return s[1 : len(s)-1]
	}
	return s
}

func fold(s string) string { return strings.ToLower(strings.TrimSpace(s)) }
