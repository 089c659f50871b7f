package cluster

import "sync"

// Lazy creates a Client when it is first needed and its files can be read. It is
// for a process that must not exit because a file has not been mounted yet.
type Lazy struct {
	// Bootstrap and CommandConfig are as for New.
	Bootstrap, CommandConfig string

	mu     sync.Mutex
	client *Client
}

// Connect returns the client, and tries again to create it if that failed before.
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
