package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/base/usertext"
)

// Load returns these, with no Config, when it is asked for the usage text or the version.
var (
	ErrHelp    = errors.New("help was asked for")
	ErrVersion = errors.New("the version was asked for")
)

// Usage is the L2 agent's text for --help.
var Usage = L2Agent.Usage()

// Usage returns the text for --help.
func (p *Program) Usage() string {
	var own string
	if p.dryRun {
		own = "  --dry-run            say what a start would change, change nothing, and exit\n"
	}
	return fmt.Sprintf(usage, p.Name, p.summary, own)
}

func (p *Program) ownFlags() []string {
	if p.dryRun {
		return []string{"dry_run"}
	}
	return nil
}

const usage = `Usage: %s [--config-file FILE]... [--config-dir DIR]... [OPTION]...

%s

  --config-file FILE   read this file; may be repeated, and later files win
  --config-dir DIR     read DIR/*.conf in order of name; may be repeated
  --check-config       say what needs attention and what becomes of each option, and exit
%s  --json               print such a report as JSON
  --state_path DIR     the folder for the control socket
  --version            print the version and exit
  -h, --help           print this text and exit

Logging (each switch has an opposite, such as --nodebug):
  -d, --debug          log debug messages too
  --log-file FILE, --log-dir DIR, --watch-log-file
  --use-syslog, --syslog-log-facility NAME, --use-journal
  --use-json, --log-date-format FORMAT
  --log-config-append FILE

Flags beat variables named OS_<SECTION>__<OPTION>, and those beat files.
`

var (
	// The flags are spelt here as the options of [DEFAULT] that they set.
	switchFlags = []string{"debug", "use_syslog", "use_journal", "use_json", "watch_log_file"}
	valueFlags  = []string{
		"config_file", "config_dir", "state_path", "log_file", "logfile", "log_dir", "logdir",
		"log_config_append", "log_config", "log_date_format", "syslog_log_facility",
	}
	actionFlags = []string{"help", "version", "check_config", "json"}
)

type flag struct{ name, value, spelling string }

// parseFlags reads the arguments as the Python agent does, which takes any unique prefix of a flag.
func parseFlags(args []string, own ...string) ([]flag, error) {
	names := slices.Concat(switchFlags, valueFlags, actionFlags, own)
	for _, name := range switchFlags {
		names = append(names, "no"+name)
	}
	var flags []flag
	var faults []error
	for i := 0; i < len(args); i++ {
		spelling, value, hasValue := strings.Cut(args[i], "=")
		if long, ok := map[string]string{"-d": "--debug", "-h": "--help"}[spelling]; ok {
			spelling = long
		}
		if !strings.HasPrefix(spelling, "-") {
			faults = append(faults, fmt.Errorf("argument %d is not a flag; name a file with --config-file, or see --help", i+1))
			continue
		}
		name, err := matchFlag(spelling, names)
		switch takesValue := slices.Contains(valueFlags, name); {
		case err != nil:
		case takesValue && !hasValue && (i+1 == len(args) || strings.HasPrefix(args[i+1], "--")):
			err = fmt.Errorf("%s needs a value", spelling)
		case takesValue && !hasValue:
			i++
			value = args[i]
		case !takesValue && hasValue:
			err = fmt.Errorf("%s takes no value", spelling)
		case !takesValue:
			var off bool
			name, off = strings.CutPrefix(name, "no")
			value = fmt.Sprint(!off)
		}
		if err != nil {
			faults = append(faults, err)
			continue
		}
		flags = append(flags, flag{name, value, spelling})
	}
	return flags, errors.Join(faults...)
}

func matchFlag(spelling string, names []string) (string, error) {
	word := strings.ReplaceAll(strings.TrimLeft(spelling, "-"), "-", "_")
	if slices.Contains(names, word) {
		return word, nil
	}
	matches := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasPrefix(name, word) })
	if len(matches) == 1 && strings.HasPrefix(spelling, "--") {
		return matches[0], nil
	}
	near := usertext.Closest(word, names)
	if near == "" && len(matches) > 0 && word != "" {
		near = matches[0]
	}
	if near != "" {
		return "", fmt.Errorf("unknown flag %s; did you mean --%s?", spelling, strings.ReplaceAll(near, "_", "-"))
	}
	return "", fmt.Errorf("unknown flag %s; see --help", spelling)
}
