package oslo

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
)

// broker is one entry of transport_url.
type broker struct {
	host, port     string
	user, password string
}

// String leaves out the credentials.
func (b broker) String() string { return net.JoinHostPort(b.host, b.port) }

const urlForm = "write it as rabbit://user:password@host:port[,user:password@host:port...]/vhost, " +
	"with any of / ? # , in a password percent-encoded"

// parseURL reads transport_url, which net/url cannot: each host has its own credentials.
// Errors quote nothing from it, since any part of a mistyped URL may be a piece of the password.
func parseURL(raw string) (brokers []broker, vhost string, err error) {
	scheme, rest, found := strings.Cut(strings.TrimSpace(raw), "://")
	scheme = strings.ToLower(scheme)
	if !found || scheme != "rabbit" && scheme != "kombu" {
		return nil, "", errors.New("transport_url: only RabbitMQ is supported; " + urlForm)
	}
	hosts, tail := rest, ""
	if i := strings.IndexAny(rest, "/?#"); i >= 0 {
		hosts = rest[:i]
		tail = rest[i:]
	}
	entries := strings.Split(hosts, ",")
	if strings.Contains(tail, "@") && !strings.Contains(entries[len(entries)-1], "@") {
		return nil, "", errors.New("transport_url: there is an @ after the list of brokers; " + urlForm)
	}
	if i := strings.IndexAny(tail, "?#"); i >= 0 {
		tail = tail[:i]
	}
	vhost = unquote(strings.TrimPrefix(tail, "/"))
	if vhost == "" {
		vhost = "/"
	}
	for i, entry := range entries {
		entry = strings.TrimSpace(entry)
		if entry == "" {
			continue
		}
		// A comma in a password leaves "user:start" looking like a broker, whose address would be logged.
		if !strings.Contains(entry, "@") && strings.Contains(strings.Join(entries[i:], ""), "@") {
			return nil, "", fmt.Errorf("transport_url: broker %d has no user, and a later one has; %s", i+1, urlForm)
		}
		b, ok := parseBroker(entry)
		if !ok {
			return nil, "", fmt.Errorf("transport_url: broker %d has no valid host and port; %s", i+1, urlForm)
		}
		brokers = append(brokers, b)
	}
	if len(brokers) == 0 {
		b, _ := parseBroker("localhost")
		brokers = append(brokers, b)
	}
	return brokers, vhost, nil
}

func parseBroker(entry string) (broker, bool) {
	b := broker{user: "guest", password: "guest", port: "5672"}
	if i := strings.LastIndex(entry, "@"); i >= 0 {
		user, password, _ := strings.Cut(entry[:i], ":")
		b.user = unquote(user)
		b.password = unquote(password)
		entry = entry[i+1:]
	}
	if strings.HasSuffix(entry, "]") || !strings.Contains(entry, ":") {
		entry += ":" + b.port
	}
	var err error
	b.host, b.port, err = net.SplitHostPort(entry)
	if err != nil || b.host == "" {
		return broker{}, false
	}
	port, err := strconv.ParseUint(b.port, 10, 16)
	return b, err == nil && port > 0
}

// unquote decodes as Python does: a percent sign that starts no escape stands for itself.
func unquote(s string) string {
	var out strings.Builder
	for i := 0; i < len(s); i++ {
		if s[i] == '%' && i+2 < len(s) {
			if c, err := strconv.ParseUint(s[i+1:i+3], 16, 8); err == nil {
				out.WriteByte(byte(c))
				i += 2
				continue
			}
		}
		out.WriteByte(s[i])
	}
	return out.String()
}
