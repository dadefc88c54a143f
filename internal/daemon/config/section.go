package config

import (
	"errors"
	"regexp"
	"strings"
)

// Option is an option of an extension.
type Option struct {
	Name, Help, Default string
	// Required makes it an error to leave the option unset or empty.
	Required bool
	// Set receives the value, or else Default. It is not called if the option is unset and has no default.
	Set func(string) error
	// Idle, if set, says why the option does nothing under the other settings, or returns "".
	Idle func() string
}

// Section feeds the options of an extension's section, and adds to Warnings. The error holds every fault.
// It is not safe for concurrent use.
func (c *Config) Section(name string, opts []Option) error {
	if c.settings == nil {
		c.settings = newSettings(nil)
	}
	s := c.settings
	options := make([]*option, len(opts))
	for i, o := range opts {
		options[i] = &option{
			group: fold(name), name: fold(o.Name), def: o.Default, help: o.Help,
			value: value{set: o.Set}, idle: o.Idle, secret: secretName.MatchString(fold(o.Name)),
		}
	}
	for _, o := range options {
		// An extension may read an option that the core or another extension has declared.
		if s.byKey[o.key()] == nil {
			s.declare(o)
		}
	}
	var faults []error
	for i, o := range options {
		e := s.lookup(o)
		switch {
		case opts[i].Required && (e == nil && o.def == "" || e != nil && e.value == ""):
			faults = append(faults, s.fault(o, errors.New(strings.TrimSpace("it must be set. "+o.help))))
		case opts[i].Set == nil:
		case e != nil:
			if e.value == "" && o.def != "" {
				faults = append(faults, opts[i].Set(o.def)) // For the kinds of option to which empty means unset.
			}
			faults = append(faults, s.assign(o, e.value))
		case o.def != "":
			// Viper holds the default of whoever declared the option first, which may be another.
			faults = append(faults, s.assign(o, o.def))
		}
	}
	return errors.Join(append(faults, c.review(options))...)
}

var secretName = regexp.MustCompile(`pass|secret|token|credential|key$|url$`)
