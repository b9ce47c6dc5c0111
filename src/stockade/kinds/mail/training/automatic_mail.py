"""What every site's wanted mail holds, whether or not its training mail does: bounces, receipts and notices.

People delete such mail, so it is scarce in mailboxes, while phishing imitates it. Its everyday words would then look
like the best evidence of all. So the fits count each as if it were in at least a small share of the benign messages.
"""

from collections.abc import Sequence

import numpy as np

from stockade.core.arrays import Array

IN_THE_BODY = 0.04
ELSEWHERE = 0.02  # in the subject, the sender's name or a link's path

_OF_BOUNCES = """action address addresses administrator arrival attached attempts blocked code connection could daemon
    delay delayed deliver delivered delivering delivery diagnostic dns domain error errors exceeded exist expired failed
    failure fatal final following found full headers host inform invalid mail mailbox mailer message mta notification
    original permanent permanently postmaster queue quota reason recipient recipients refused rejected remote reporting
    response retry returned rfc822 said sender server servers session smtp status subsystem system temporary transcript
    unable unavailable undeliverable undelivered unknown user warning"""
_OF_NOTICES = """account activity alert amount automatically below billing button card change click confirm confirmation
    contact customer details device email expire expires help ignore invoice link log login minutes notice notifications
    order paid password payment please policy preferences privacy purchase questions receipt receive received reply
    request requested reserved reset review rights secure security service settings shipped sign subscription support
    team thank total track unsubscribe update verification verify view visit welcome your"""
_LEAST_SHARES = {
    prefix + word: ELSEWHERE if prefix else IN_THE_BODY
    for word in f"{_OF_BOUNCES} {_OF_NOTICES}".split()
    for prefix in ("", "subject:", "name:", "url:")
}


def least_benign_shares(vocabulary: Sequence[str]) -> Array:
    """For each token, the share of the benign messages that is taken to hold it at the least."""
    return np.array([_LEAST_SHARES.get(token, 0.0) for token in vocabulary])
