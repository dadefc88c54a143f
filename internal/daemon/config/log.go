package config

import (
	"cmp"
	"path/filepath"
)

// Log holds the options of oslo.log.
type Log struct {
	// ConfigFile is log_config_append. If it is set, Handlers takes the place of all else but Program.
	ConfigFile string
	Handlers   []LogHandler

	Debug bool
	// File and Dir are log_file and log_dir. With Dir alone, the file is named after Program.
	File, Dir string
	// Program names the log file and the sender in syslog and the journal.
	Program                                   string
	UseStderr, UseJSON, UseSyslog, UseJournal bool
	// SyslogFacility is in lower case and without a prefix, such as "user" or "local0".
	SyslogFacility string
	// DateFormat is in the syntax of strftime.
	DateFormat    string
	Rotation      Rotation
	MaxFileSizeMB int
}

// Rotation says when a log file makes way for a new one.
type Rotation struct {
	// Watch follows a file that is moved away, even though the agent rotates it too.
	Watch bool
	// Type is "size" or "interval". With any other, the agent does not rotate the file.
	Type string
	// Interval counts units of IntervalType: "seconds", "minutes", "hours", "days" or "midnight".
	// For "weekday" it is the day, with 0 for Monday.
	Interval     int
	IntervalType string
	MaxFiles     int
	MaxBytes     int64
}

// LogKind is a kind of destination.
type LogKind int

// The kinds of destination.
const (
	LogToStderr LogKind = iota
	LogToStdout
	LogToFile
	LogToSyslog
	LogToRemoteSyslog
	LogToJournal
)

// Python's numbers for the levels.
const (
	LevelDebug    = 10
	LevelInfo     = 20
	LevelWarning  = 30
	LevelError    = 40
	LevelCritical = 50
)

// LogHandler is one destination of the log.
type LogHandler struct {
	Kind LogKind
	// Address is a file's path, a remote syslog's HOST:PORT, or the socket of a local one if that is not the usual.
	Address string
	// Level is the least that is written.
	Level      int
	JSON       bool
	DateFormat string
	Facility   int
	Rotation   Rotation
}

var facilities = map[string]int{
	"kern": 0, "user": 1, "mail": 2, "daemon": 3, "auth": 4, "syslog": 5, "lpr": 6, "news": 7, "uucp": 8, "cron": 9, "authpriv": 10, "ftp": 11,
	"local0": 16, "local1": 17, "local2": 18, "local3": 19, "local4": 20, "local5": 21, "local6": 22, "local7": 23,
}

// Destinations lists where the log goes, whether the options or a ConfigFile say so.
func (l Log) Destinations() (all []LogHandler) {
	if l.ConfigFile != "" {
		return l.Handlers
	}
	add := func(kind LogKind, address string) {
		h := LogHandler{
			Kind: kind, Address: address, JSON: l.UseJSON, DateFormat: l.DateFormat,
			Facility: facilities[cmp.Or(l.SyslogFacility, "user")], Rotation: l.Rotation,
		}
		h.Rotation.MaxBytes = int64(l.MaxFileSizeMB) << 20
		all = append(all, h)
	}
	if path := l.Path(); path != "" {
		add(LogToFile, path)
	}
	if l.UseSyslog {
		add(LogToSyslog, "")
	}
	if l.UseJournal {
		add(LogToJournal, "")
	}
	if l.UseStderr || len(all) == 0 {
		add(LogToStderr, "")
	}
	return all
}

// Level returns the least level that any destination takes.
func (l Log) Level() int {
	switch {
	case l.ConfigFile != "":
		least := LevelCritical
		for _, h := range l.Handlers {
			least = min(least, h.Level)
		}
		return least
	case l.Debug:
		return LevelDebug
	}
	return LevelInfo
}

// Path returns the path of the first log file, or "" if there is none.
func (l Log) Path() string {
	switch {
	case l.ConfigFile != "":
		for _, h := range l.Handlers {
			if h.Kind == LogToFile {
				return h.Address
			}
		}
		return ""
	case l.Dir == "" || filepath.IsAbs(l.File):
		return l.File
	case l.File == "":
		return filepath.Join(l.Dir, l.Program+".log")
	}
	return filepath.Join(l.Dir, l.File)
}
