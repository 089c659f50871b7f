package logdir

import "golang.org/x/sys/unix"

// getLock sees a lock of this very process too, which F_GETLK would not.
const getLock = unix.F_OFD_GETLK
