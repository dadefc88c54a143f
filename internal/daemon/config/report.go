package config

import (
	"fmt"
	"io"
	"strings"

	"github.com/l2agent/l2agent/internal/daemon/audit"
)

// Options lists each option that is set, with its place and what becomes of it. Call it after Section,
// or extensions' options count as another service's. It shows no secret, and no value of others.
func (c *Config) Options() (options []audit.Option) {
	if c.settings == nil {
		return nil
	}
	for _, e := range c.settings.entries {
		shown := audit.Option{Place: e.place, Section: sectionName(e.group), Name: e.shownName()}
		switch o := e.owner; {
		case o == nil || o.support == noEffect:
		case o.secret || secretName.MatchString(o.name) || strings.Contains(e.value, "@"):
			shown.Hidden = true
		default:
			shown.Value = &e.value
		}
		shown.Outcome, shown.Reason = c.outcome(e)
		options = append(options, shown)
	}
	return append(options, c.otherLoggers...)
}

func (c *Config) outcome(e *entry) (_ audit.Outcome, reason string) {
	switch o := e.owner; {
	case e.refusal != "":
		return audit.OptionRefused, e.refusal
	case o == nil:
		return audit.Ignored, "not an option of this agent or of a loaded extension"
	case o.support != noEffect && e != e.winner:
		return audit.Overridden, e.winner.place
	case o.whyIdle(c) != "":
		return audit.NoEffect, strings.ReplaceAll(o.whyIdle(c), "`", "")
	case o.inQuery:
		return audit.Overridden, "the query of transport_url"
	}
	return audit.Honoured, ""
}

// Report writes a line for each of Options.
func (c *Config) Report(w io.Writer) {
	for _, o := range c.Options() {
		fmt.Fprintln(w, o)
	}
}
