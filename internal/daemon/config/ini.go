package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxFaults keeps a file of the wrong kind from filling the screen.
	maxFaults = 20
	// maxEntries is for all files together, as the time of viper's merge grows with its square.
	maxEntries = 5000
)

// entry is one assignment, from a file, the environment or the command line; or else a default.
type entry struct {
	// group and name are in lower case.
	group, name, value string
	// place is "file:line", a variable or a flag.
	place string
	// indented marks a line that oslo.config would add to the value before it.
	indented bool
	// miscased marks a name or section that oslo.config would not know in this case of letters.
	miscased bool
	// commentBelow marks a value to which oslo.config would add an indented comment.
	commentBelow bool
	// hideName marks a name that may be a piece of a wrapped password.
	hideName bool

	// owner is the option that the entry sets, if it is known.
	owner *option
	// winner is the entry that is in force for that option.
	winner *entry
	// refusal says why the value was not accepted.
	refusal string
}

var (
	sectionLine = regexp.MustCompile(`^\[([^\[\]]*)\]\s*([#;].*)?$`)
	optionLine  = regexp.MustCompile(`^([\w.-]+)\s*([=:])(\s?)`)
)

// iniCodec teaches viper the syntax of oslo.config.
type iniCodec struct {
	options []*option
	// file is the name of the next Decode's input, and room is how many entries it may have.
	file string
	room int

	// These are of the last Decode. Viper would discard the good lines along with an error.
	entries  []*entry
	sections []string
	faults   []error
}

// Files joined with cat have a byte order mark in the middle too.
var plainLines = strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n")

func (*iniCodec) Encode(map[string]any) ([]byte, error) {
	return nil, errors.New("configuration files are never written")
}

// decodeText fills in entries, sections and faults.
func (c *iniCodec) decodeText(data []byte) error {
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil {
		return err
	}
	if strings.Contains(text, "\x00") {
		return errors.New("the file holds NUL bytes; save it again as plain text, in UTF-8")
	}
	c.faults, c.sections = nil, nil
	c.entries = c.parse(plainLines.Replace(text))
	return nil
}

func (c *iniCodec) Decode(data []byte, into map[string]any) error {
	if err := c.decodeText(data); err != nil {
		return err
	}
	for _, e := range c.entries {
		into[key(e.group, e.name)] = e
	}
	// Viper applies no aliases to a file. Within one, the present name beats an older one.
	for _, o := range c.options {
		for _, alias := range o.aliasKeys() {
			if into[o.key()] == nil && into[alias] != nil {
				into[o.key()] = into[alias]
			}
			delete(into, alias)
		}
	}
	return nil
}

// parse never quotes a line in a fault, as it may hold a password.
func (c *iniCodec) parse(text string) []*entry {
	var (
		entries []*entry
		group   string
		// miscasedGroup is for [default], which to oslo.config is another section than [DEFAULT].
		miscasedGroup bool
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
	number := 0
	fault := func(problem string) {
		c.faults = append(c.faults, fmt.Errorf("%s:%d: %s", c.file, number, problem))
	}
	for raw := range strings.SplitSeq(text, "\n") {
		number++
		if len(c.faults) == maxFaults {
			break
		}
		line := strings.TrimSpace(raw)
		indented := line != "" && !strings.HasPrefix(raw, line)
		comment := line == "" || line[0] == '#' || line[0] == ';'
		if indented && open != nil && (comment || c.continues(line, pieces[len(pieces)-1])) {
			if comment {
				open.commentBelow = true
			} else {
				pieces = append(pieces, line)
			}
			continue
		}
		underOption := indented && open != nil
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
			miscasedGroup = group == defaultGroup && m[1] != "DEFAULT"
			c.sections = append(c.sections, group)
		case at <= 0:
			fault("expected name = value, a [section], or a comment that starts with #")
		case group == "":
			fault("an option comes before any section; put [DEFAULT] or another section above it")
		case len(entries) >= c.room:
			fault(fmt.Sprintf("the files are over the limit of %d options", maxEntries))
			return entries
		default:
			open = &entry{
				group: group, name: fold(line[:at]), place: fmt.Sprintf("%s:%d", c.file, number),
				indented: underOption, hideName: line[at] == ':' || !optionLine.MatchString(line),
				miscased: miscasedGroup || line[:at] != strings.ToLower(line[:at]),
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
	name := fold(m[1])
	if m[2] == "=" || slices.ContainsFunc(c.options, func(o *option) bool { return o.name == name }) {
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
