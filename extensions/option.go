package extensions

import (
	"fmt"
	"strconv"
	"strings"
)

// Configurable is an extension with options.
type Configurable interface {
	Options() []Option
}

// ConfigChecker is an extension of the L2 agent that starts in spite of some faults, such as those in a file that it follows.
type ConfigChecker interface {
	// CheckConfig returns those faults. It is called for --check-config and --dry-run, after the options are
	// set and before ConsumeAPI. A start does not call it.
	CheckConfig(Host) error
}

// Option is one option of an extension.
type Option struct {
	// Section is the extension's name, unless it is given.
	Section string
	Name    string
	Help    string
	// Default is given to Set when the operator gives nothing, unless it is empty.
	Default string
	// Required options must be given, or the agent does not start.
	Required bool
	// Set checks and stores the value, as [String], [Int] and [Bool] do. Its error is shown with the file and line.
	Set func(value string) error
	// Idle, if set, says why the option does nothing on this host, or returns "". It is asked after all options are
	// set, and --check-config gives its answer in the place of "honoured". Under the OVN agent, Host has only a name.
	Idle func(Host) (reason string)
}

// String returns an Option.Set that stores any text.
func String(into *string) func(string) error {
	return func(value string) error { *into = value; return nil }
}

// Int returns an Option.Set that stores a whole number from least to most. As in oslo.config, an
// empty value leaves the default.
func Int(into *int, least, most int) func(string) error {
	return func(value string) error {
		value = strings.TrimSpace(value)
		if value == "" {
			return nil
		}
		n, err := strconv.Atoi(value)
		if err != nil || n < least || n > most {
			return fmt.Errorf("%q is not a whole number from %d to %d", value, least, most)
		}
		*into = n
		return nil
	}
}

// Bool returns an Option.Set that stores a truth value, in any of oslo.config's spellings.
func Bool(into *bool) func(string) error {
	return func(value string) error {
		switch strings.ToLower(strings.TrimSpace(value)) {
		case "true", "yes", "on", "1":
			*into = true
		case "false", "no", "off", "0":
			*into = false
		default:
			return fmt.Errorf("%q is neither true nor false", value)
		}
		return nil
	}
}
