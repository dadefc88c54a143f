package config

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
)

// unsupported is the error for what is good Python, but cannot be honoured.
type unsupported string

func (u unsupported) Error() string { return string(u) }

// arguments holds a handler's arguments by the names of its parameters.
type arguments map[string]literal

type handlerClass struct {
	// parameters are those of the Python class, in order.
	parameters string
	build      func(arguments) (LogHandler, error)
}

var handlerClasses = map[string]handlerClass{
	"StreamHandler":            {"stream", streamHandler},
	"ColorHandler":             {"stream", streamHandler},
	"FileHandler":              {"filename mode encoding delay errors", fileHandler},
	"WatchedFileHandler":       {"filename mode encoding delay errors", fileHandler},
	"FastWatchedFileHandler":   {"filename mode encoding delay errors", fileHandler},
	"RotatingFileHandler":      {"filename mode maxBytes backupCount encoding delay errors", sizeRotatingHandler},
	"TimedRotatingFileHandler": {"filename when interval backupCount encoding delay utc atTime errors", timeRotatingHandler},
	"SysLogHandler":            {"address facility socktype timeout", syslogHandler},
	"OSSysLogHandler":          {"facility", osloHandler(LogToSyslog)},
	"OSJournalHandler":         {"facility", osloHandler(LogToJournal)},
}

// className strips the modules of Python's logging and of oslo.log, and no other.
func className(class string) string {
	for _, module := range []string{"logging.", "oslo_log.", "handlers.", "watchers."} {
		class = strings.TrimPrefix(class, module)
	}
	return class
}

// handler reads a handler's class and arguments. If it returns false, it has added a fault or a warning.
func (l *logConfig) handler(section string, namedBy *entry) (LogHandler, bool) {
	name := l.get(section, "class")
	class, known := handlerClasses[className(name.value)]
	if name.value == "" {
		l.fail(namedBy, "%q has no class; give it one, such as StreamHandler", section)
		return LogHandler{}, false
	}
	if !known {
		l.warn(name, "cannot be honoured: nothing is sent to "+strconv.Quote(name.value)+"; collect the log from a stream, a file, syslog or the journal")
		return LogHandler{}, false
	}

	args, blamed := arguments{}, name
	for _, e := range []*entry{l.get(section, "kwargs"), l.get(section, "args")} {
		if e.value == "" {
			continue
		}
		blamed = e
		if err := l.bind(args, section, e, strings.Fields(class.parameters)); err != nil {
			l.reject(e, err)
			return LogHandler{}, false
		}
	}
	h, err := class.build(args)
	if err != nil {
		l.reject(blamed, err)
		return LogHandler{}, false
	}
	for _, detail := range args.lostDetails() {
		l.warn(blamed, "is honoured only in part: "+detail)
	}
	return h, true
}

func (l *logConfig) reject(e *entry, err error) {
	if _, ok := errors.AsType[unsupported](err); ok {
		l.warn(e, "cannot be honoured, so the handler is left out: "+err.Error())
		return
	}
	l.fail(e, "%v", err)
}

// bind adds the tuple of args or the dictionary of kwargs. None stands for the default.
func (l *logConfig) bind(args arguments, section string, e *entry, parameters []string) error {
	text, err := l.interpolate(section, e)
	if err != nil {
		return err
	}
	value, err := parseLiteral(text)
	if err != nil {
		return err
	}
	given := value.items
	if value.kind != sequence {
		given = []literal{value}
	}
	for i, item := range given {
		if item.key == "" && i < len(parameters) {
			item.key = parameters[i]
		}
		if !slices.Contains(parameters, item.key) {
			return errors.New("the class takes only " + strings.Join(parameters, ", "))
		}
		if item.kind != identifier || item.text != "None" {
			args[item.key] = item
		}
	}
	return nil
}

// lostDetails names what a file's handler asks for in vain.
func (a arguments) lostDetails() (details []string) {
	if strings.HasPrefix(a["mode"].text, "w") && a["maxBytes"].number == 0 {
		details = append(details, "the file is not emptied at a start")
	}
	if !slices.Contains([]string{"", "utf8", "utf-8", "utf_8"}, fold(a["encoding"].text)) {
		details = append(details, "the file is written in UTF-8")
	}
	if a["utc"].number != 0 || a["atTime"].kind != absent {
		details = append(details, "the file is rotated by local time, without utc and atTime")
	}
	return details
}

// count returns a whole number of at most limit.
func (a arguments) count(name string, limit int64) (int64, error) {
	if v := a[name]; v.kind != absent && (v.kind != number || v.number > limit) {
		return 0, errors.New(name + " must be a whole number from 0 to " + strconv.FormatInt(limit, 10))
	}
	return a[name].number, nil
}

func streamHandler(a arguments) (LogHandler, error) {
	switch strings.Trim(a["stream"].attribute(), "_") {
	case "stdout":
		return LogHandler{Kind: LogToStdout}, nil
	case "stderr", "":
		return LogHandler{Kind: LogToStderr}, nil
	}
	return LogHandler{}, errors.New("the stream must be sys.stdout or sys.stderr; write it like (sys.stdout,)")
}

func fileHandler(a arguments) (LogHandler, error) {
	name := a["filename"]
	if name.kind == identifier && name.text == "os.devnull" {
		name = literal{kind: quoted, text: "/dev/null"}
	}
	if name.kind != quoted || name.text == "" {
		return LogHandler{}, errors.New("the file's name must come first, in quotes, like ('/var/log/neutron/agent.log',)")
	}
	return LogHandler{Kind: LogToFile, Address: name.text}, nil
}

func rotatingHandler(a arguments, r Rotation) (LogHandler, error) {
	h, err := fileHandler(a)
	files, countErr := a.count("backupCount", math.MaxInt32)
	h.Rotation = r
	h.Rotation.MaxFiles = int(files)
	return h, cmp.Or(err, countErr)
}

func sizeRotatingHandler(a arguments) (LogHandler, error) {
	size, err := a.count("maxBytes", math.MaxInt64)
	if err != nil {
		return LogHandler{}, err
	}
	return rotatingHandler(a, Rotation{Type: "size", MaxBytes: size})
}

var rotationUnits = map[string]string{"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "midnight": "midnight"}

func timeRotatingHandler(a arguments) (LogHandler, error) {
	interval, err := a.count("interval", maxRotateInterval)
	if err != nil {
		return LogHandler{}, err
	}
	when := cmp.Or(fold(a["when"].text), "h")
	r := Rotation{Type: "interval", IntervalType: rotationUnits[when], Interval: max(int(interval), 1)}
	if len(when) == 2 && when >= "w0" && when <= "w6" {
		r.IntervalType = "weekday"
		r.Interval = int(when[1] - '0')
	}
	if r.IntervalType == "" {
		return LogHandler{}, errors.New("when must be S, M, H, D, midnight, or W0 to W6")
	}
	return rotatingHandler(a, r)
}

const syslogPort = 514

func syslogHandler(a arguments) (h LogHandler, err error) {
	h.Facility, err = facility(a["facility"], 0)
	if err != nil {
		return h, err
	}
	address := a["address"]
	if address.kind == quoted {
		h.Kind = LogToSyslog
		h.Address = address.text
		return h, nil
	}
	if kind := a["socktype"]; kind.kind != absent && kind.attribute() != "SOCK_DGRAM" {
		return h, unsupported("a remote syslog is reached only by UDP")
	}
	host, port := "localhost", int64(syslogPort)
	if address.kind != absent {
		if len(address.items) != 2 {
			return h, errSyslogAddress
		}
		host = address.items[0].text
		if address.items[1].attribute() != "SYSLOG_UDP_PORT" {
			port = address.items[1].number
		}
	}
	if host == "" || port < 1 || port > math.MaxUint16 {
		return h, errSyslogAddress
	}
	h.Kind = LogToRemoteSyslog
	h.Address = net.JoinHostPort(host, strconv.FormatInt(port, 10))
	return h, nil
}

var errSyslogAddress = errors.New("write the address like '/dev/log' or ('localhost', 514)")

func osloHandler(kind LogKind) func(arguments) (LogHandler, error) {
	return func(a arguments) (LogHandler, error) {
		number, err := facility(a["facility"], 3) // These take the constants of C's syslog.
		return LogHandler{Kind: kind, Facility: number}, err
	}
}

// facility reads a name, or a number that is shifted left by so many bits.
func facility(v literal, shift int) (int, error) {
	if v.kind == absent {
		return facilities["user"], nil
	}
	if n := int(v.number >> shift); v.kind == number && slices.Contains(slices.Collect(maps.Values(facilities)), n) {
		return n, nil
	}
	name, err := parseFacility(v.attribute())
	if err != nil {
		return 0, errors.New("write the facility like handlers.SysLogHandler.LOG_LOCAL0 or 'local0'")
	}
	return facilities[name], nil
}
