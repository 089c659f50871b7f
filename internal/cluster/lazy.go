package cluster

import "sync"

// Lazy is a Client that is made when it is first needed and its files can be read,
// for a process that must not exit because a mounted file is late.
type Lazy struct {
	// Bootstrap and CommandConfig are as for New.
	Bootstrap, CommandConfig string

	mu     sync.Mutex
	client *Client
}

// Connect returns the client, and tries again to make it if that failed before.
func (l *Lazy) Connect() (*Client, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var err error
	if l.client == nil {
		l.client, err = New(l.Bootstrap, l.CommandConfig)
	}
	return l.client, err
}

// Close closes the client, if there is one.
func (l *Lazy) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.client != nil {
		l.client.Close()
	}
}
