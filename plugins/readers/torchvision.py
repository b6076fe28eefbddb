def read(request):
    return None
