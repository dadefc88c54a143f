package config

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/internal/base/strftime"
	"github.com/l2agent/l2agent/internal/daemon/audit"
)

const rootLogger = "logger_root"

var levels = map[string]int{
	"notset": 0, "trace": 5, "debug": LevelDebug, "info": LevelInfo, "audit": LevelInfo + 1, "warn": LevelWarning, "warning": LevelWarning,
	"error": LevelError, "fatal": LevelCritical, "critical": LevelCritical,
}

// logConfig reads a file in the format of Python's logging.config.fileConfig. What Python would refuse is a
// fault, and what only Python can do is a warning. Neither quotes a handler's arguments, which may hold a password.
type logConfig struct {
	*Config
	// logger is the name under which the program logs.
	logger   string
	sections map[string]map[string]*entry
	faults   []error
}

// readLogConfig fills in Log.Handlers, if log_config_append is set.
func (c *Config) readLogConfig(logger string) error {
	path := c.Log.ConfigFile
	if path == "" {
		return nil
	}
	option := c.settings.byKey[key(defaultGroup, "log_config_append")]
	data, err := readLimited(path)
	if err != nil {
		return c.settings.fault(option, fmt.Errorf("%w; put the file there, or remove this option", err))
	}
	err = c.parseLogConfig(logger, data)
	if err != nil {
		c.settings.lookup(option).refusal = "that file has faults"
	}
	return err
}

func (c *Config) parseLogConfig(logger string, data []byte) error {
	codec := &iniCodec{file: c.Log.ConfigFile, room: maxEntries}
	if err := codec.decodeText(data); err != nil {
		return fmt.Errorf("%s: %w", codec.file, err)
	}
	if len(codec.faults) > 0 {
		return errors.Join(codec.faults...)
	}
	if len(codec.sections) > maxEntries {
		return fmt.Errorf("%s is over the limit of %d sections", codec.file, maxEntries)
	}
	l := &logConfig{Config: c, logger: logger, sections: map[string]map[string]*entry{}}
	for _, name := range codec.sections {
		l.sections[name] = map[string]*entry{}
	}
	for _, e := range codec.entries {
		e.hideName = false // Only the names that are looked up get into messages.
		l.sections[e.group][e.name] = e
	}
	if l.sections[rootLogger] == nil {
		return fmt.Errorf("%s:1: there is no [%s]; log_config_append takes the format of Python's logging.config.fileConfig", codec.file, rootLogger)
	}
	l.readHandlers(l.chain())
	return errors.Join(l.faults[:min(len(l.faults), maxFaults)]...)
}

// get returns a section's option, or else that of [DEFAULT], or else an empty entry.
func (l *logConfig) get(section, name string) *entry {
	for _, s := range []string{section, defaultGroup} {
		if e := l.sections[s][name]; e != nil {
			return e
		}
	}
	return &entry{group: section, name: name, place: l.Log.ConfigFile}
}

func (l *logConfig) fail(e *entry, format string, args ...any) {
	l.faults = append(l.faults, fmt.Errorf("%s: %s: %s", e.place, e, fmt.Sprintf(format, args...)))
}

// named returns the sections that a list names, such as [handler_file] for "file".
func (l *logConfig) named(list *entry, prefix string) (sections []string) {
	for _, name := range items(list.value) {
		section := prefix + fold(name)
		if l.sections[section] == nil {
			l.fail(list, "there is no section %q; add it, or remove the name here", section)
			continue
		}
		sections = append(sections, section)
	}
	return sections
}

// isAncestor reports whether a logger gets the messages of another, or is that one.
func isAncestor(ancestor, logger string) bool { return strings.HasPrefix(logger+".", ancestor+".") }

// chain returns the sections of the program's logger and its ancestors, with the root last.
func (l *logConfig) chain() (sections []string) {
	byName := map[string]string{}
	keys := l.get("loggers", "keys")
	for _, section := range l.named(keys, "logger_") {
		switch name := l.get(section, "qualname"); {
		case section == rootLogger:
		case name.value == "":
			l.fail(keys, "%q has no qualname; give it the logger's name, such as neutron", section)
		case isAncestor(name.value, l.logger):
			byName[name.value] = section
		case isAncestor("neutron", name.value):
			l.warn(name, "cannot be honoured: all messages are logged as "+l.logger)
		default:
			l.otherLoggers = append(l.otherLoggers, audit.Option{
				Place: name.place, Section: name.group, Name: name.name, Value: &name.value,
				Outcome: audit.NoEffect, Reason: "it is the logger of a Python module",
			})
		}
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(byName))) {
		sections = append(sections, byName[name])
	}
	return append(sections, rootLogger)
}

// readHandlers follows a message up the chain. As in Python, the nearest logger with a level lets it in,
// and the levels of those above are not asked.
func (l *logConfig) readHandlers(chain []string) {
	level := 0
	for _, logger := range slices.Backward(chain) {
		if own := l.level(logger); own != 0 {
			level = own
		}
	}
	var sections []string
	var list *entry
	for _, logger := range chain {
		list = l.get(logger, "handlers")
		sections = append(sections, l.named(list, "handler_")...)
		if !l.propagates(logger) {
			break
		}
	}

	lost := false
	for _, section := range slices.Compact(slices.Sorted(slices.Values(sections))) {
		if className(l.get(section, "class").value) == "NullHandler" {
			continue
		}
		h, ok := l.handler(section, list)
		if !ok {
			lost = true
			continue
		}
		h.Level = max(level, l.level(section))
		l.readFormatter(section, &h)
		l.Log.Handlers = append(l.Log.Handlers, h)
	}
	switch {
	case len(l.Log.Handlers) > 0 || len(l.faults) > 0:
	case lost:
		l.warn(list, "leaves no handler that can be honoured, so the log goes to standard error")
		l.Log.Handlers = []LogHandler{{Kind: LogToStderr, Level: level}}
	case len(sections) == 0:
		// Python's handler of last resort.
		l.warn(list, "names no handler, so only warnings and errors are logged, to standard error")
		l.Log.Handlers = []LogHandler{{Kind: LogToStderr, Level: max(level, LevelWarning)}}
	default:
		l.warn(list, "discards all messages; give the logger neutron a handler")
	}
}

func (l *logConfig) level(section string) int {
	e := l.get(section, "level")
	level, known := levels[fold(e.value)]
	if !known && e.value != "" {
		l.fail(e, "%q is not one of NOTSET, DEBUG, INFO, WARNING, ERROR, CRITICAL", e.value)
	}
	return level
}

func (l *logConfig) propagates(logger string) bool {
	e := l.get(logger, "propagate")
	if logger == rootLogger || e.value == "" {
		return true
	}
	n, err := strconv.Atoi(e.value)
	if err != nil {
		l.fail(e, "%q is neither 1 nor 0", e.value)
	}
	return n != 0
}

func (l *logConfig) readFormatter(handler string, h *LogHandler) {
	for _, section := range l.named(l.get(handler, "formatter"), "formatter_") {
		switch class, format := l.get(section, "class"), l.get(section, "format"); class.value {
		case "oslo_log.formatters.JSONFormatter":
			h.JSON = true
			continue
		case "oslo_log.formatters.ContextFormatter": // It reads no format here.
		case "", "logging.Formatter":
			if format.value != "" {
				l.warn(format, "cannot be honoured: "+oneFormat)
			}
		default:
			l.warn(class, "cannot be honoured: "+oneFormat)
		}
		date := l.get(section, "datefmt")
		if _, err := strftime.Parse(date.value); err != nil {
			l.warn(date, "cannot be honoured: "+err.Error())
			continue
		}
		h.DateFormat = date.value
	}
}

const oneFormat = "a line has the time, process id, level, message and fields"

var interpolation = regexp.MustCompile(`%%|%\(\w+\)s`)

// interpolate fills in configparser's %(name)s, one level deep.
func (l *logConfig) interpolate(section string, e *entry) (string, error) {
	var err error
	size := 0
	text := interpolation.ReplaceAllStringFunc(e.value, func(ref string) string {
		if ref == "%%" || err != nil {
			return "%"
		}
		value := l.get(section, fold(ref[2:len(ref)-2])).value
		size += len(value)
		if value == "" || interpolation.MatchString(value) || size > maxValueSize {
			err = unsupported("a %(name)s in it does not name a plain value")
		}
		return value
	})
	return text, err
}
